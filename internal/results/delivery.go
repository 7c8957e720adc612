package results

import (
	"slices"
	"strconv"

	"twice/internal/packet/frame"
)

// Delivery is the shape in which frames arrived.
type Delivery struct {
	// Translation and Hops are those of most frames of the first stream that passes.
	Translation Translation `json:"translation"`
	Hops        int         `json:"hops"` // the fall in TTL
	// Damaged counts among the frames that were inspected, and Duplicates among all.
	Damaged    int64            `json:"damaged"`
	Duplicates int64            `json:"duplicates"`
	Inspected  int64            `json:"inspected"`
	Streams    []StreamDelivery `json:"streams,omitempty"` // those that should pass
}

// StreamDelivery is the delivery of one stream.
type StreamDelivery struct {
	Name string `json:"name"`
	frame.Shapes
	Duplicates int64 `json:"duplicates"`
	// Planned has what Twice's own settings do to the frames.
	Planned map[frame.Aspect]string `json:"planned,omitempty"`
	Survey  Survey                  `json:"survey,omitzero"`
}

// Survey is frames that were sent too slowly to overload the device.
type Survey struct {
	Offered int64 `json:"offered"`
	Refused int64 `json:"refused"`
}

// Share returns that of the frames which were refused.
func (s Survey) Share() float64 { return float64(s.Refused) / float64(max(1, s.Offered)) }

// Translation says at which ends the address or the port was changed.
type Translation string

// The translations.
const (
	Untranslated          Translation = "none"
	SourceTranslated      Translation = "source"
	DestinationTranslated Translation = "destination"
	BothTranslated        Translation = "both"
)

// TranslationOf names the one that changed these ends.
func TranslationOf(source, destination bool) Translation {
	switch {
	case source && destination:
		return BothTranslated
	case source:
		return SourceTranslated
	case destination:
		return DestinationTranslated
	}
	return Untranslated
}

// Stream returns the named stream's delivery, or nil.
func (d *Delivery) Stream(name string) *StreamDelivery {
	if i := slices.IndexFunc(d.Streams, func(s StreamDelivery) bool { return s.Name == name }); i >= 0 {
		return &d.Streams[i]
	}
	return nil
}

// Add adds more frames of some streams, and shares no counts with them.
func (d *Delivery) Add(streams ...StreamDelivery) {
	for _, s := range streams {
		if d.Stream(s.Name) == nil {
			d.Streams = append(d.Streams, StreamDelivery{Name: s.Name, Planned: s.Planned})
		}
		sum := d.Stream(s.Name)
		sum.Shapes.Add(s.Shapes)
		sum.Duplicates += s.Duplicates
		sum.Survey.Offered += s.Survey.Offered
		sum.Survey.Refused += s.Survey.Refused
		d.Damaged += s.Damaged()
		d.Duplicates += s.Duplicates
		d.Inspected += s.Inspected
	}
	if len(d.Streams) == 0 || d.Streams[0].Sound() == 0 {
		return
	}
	usual := func(a frame.Aspect) string { return frame.Commonest(d.Streams[0].Values(a)) }
	d.Translation = TranslationOf(usual(frame.Source) != "", usual(frame.Destination) != "")
	if hops, err := strconv.Atoi(usual(frame.Hops)); err == nil { // else there were several
		d.Hops = hops
	}
}
