package trial

import (
	"cmp"
	"context"

	"twice/internal/results"
)

// checkDelivery sums up what arrived of the measured loads. Where frames were
// lost, a survey tells refusal from overload.
func checkDelivery(ctx context.Context, t *Trial) (err error) {
	if len(t.loads) == 0 || t.Outside() {
		return nil
	}
	t.Record.Delivery = cmp.Or(t.Record.Delivery, &results.Delivery{Translation: results.Untranslated})
	for i, s := range t.Streams {
		if s.Drop {
			continue
		}
		delivery := results.StreamDelivery{Name: s.Name, Planned: t.Planned(s)}
		var lost, inside int64
		for _, l := range t.loads {
			counts := l.Streams[i]
			delivery.Shapes.Add(counts.Shapes)
			delivery.Duplicates += counts.Duplicates
			lost += counts.Offered - counts.Received
			inside += l.Inside()
		}
		if lost > 0 && t.Device != nil {
			if delivery.Survey, err = t.Traffic.Survey(ctx, i, inside == 0); err != nil {
				return err
			}
		}
		t.Record.Delivery.Add(delivery)
	}
	return nil
}
