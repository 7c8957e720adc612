package firewall

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/lists"
	"twice/internal/command/firewall/cure"
	"twice/internal/plan/listing"
	"twice/internal/plan/rulefile"
	"twice/internal/results"
	"twice/internal/summary"
)

// AdviceDir holds the copies that were tried, within the results folder.
const AdviceDir = "advice"

// Advise tries the cures that promise something on copies of the last file. measured is the
// files' own run, and measure runs a further experiment.
func (q *Inquiry) Advise(ctx context.Context, folder *results.Folder, measured *summary.Summary,
	measure func(experiment []byte) (*summary.Summary, error),
) error {
	original := q.last()
	subjects := []*subject{original}
	var hopes []results.Advice
	rounds := 4 // are enough for large gains
	for _, c := range q.cures(measured) {
		name := fmt.Sprintf("%d-%s", len(hopes)+len(q.Rejected)+1, results.Slug(c.Name))
		name = filepath.Join(AdviceDir, name)
		advice := results.Advice{Title: c.Title, Diff: c.Diff, Patch: name + ".diff", Copy: name + ".rules", Caveats: c.Caveats}
		if err := folder.WriteFile(advice.Copy, c.Text); err != nil {
			return err
		}
		cured := &subject{name: c.Name}
		reason, err := q.examine(ctx, cured, filepath.Join(folder.Dir, advice.Copy), &advice)
		if err != nil {
			return err
		}
		if reason != "" {
			q.Rejected = append(q.Rejected, results.Rejected{Title: c.Title, Reason: reason})
			continue
		}
		if max(c.Spares[0], c.Spares[1]) < 0.2 {
			rounds = usualRounds
		}
		subjects = append(subjects, &subject{name: cured.name, file: cured.file})
		hopes = append(hopes, advice)
	}
	if len(hopes) == 0 {
		return nil
	}
	s, err := measure(q.experiment("Which change makes "+original.name+" faster?", rounds, false, subjects))
	if err != nil {
		return err
	}
	for i, advice := range hopes {
		if reason := q.weigh(s, subjects[i+1].name, &advice); reason != "" {
			q.Rejected = append(q.Rejected, results.Rejected{Title: advice.Title, Reason: reason})
			continue
		}
		q.Advice = append(q.Advice, advice)
		if err := folder.WriteFile(advice.Patch, []byte(advice.Diff)); err != nil {
			return err
		}
	}
	best := func(a results.Advice) float64 {
		return slices.MaxFunc(a.Gains, func(a, b results.Gain) int { return cmp.Compare(a.Percent, b.Percent) }).Percent
	}
	slices.SortStableFunc(q.Advice, func(a, b results.Advice) int { return cmp.Compare(best(b), best(a)) })
	return nil
}

// cures returns those that would spare a packet enough of its time to be measured.
func (q *Inquiry) cures(measured *summary.Summary) []cure.Cure {
	const least = 0.04
	s := q.last()
	model := s.models[q.main.Version().IP]
	patient := cure.Patient{File: s.file, Place: s.place, Crosses: model.Crosses, Follows: model.Follows}
	for state, name := range []string{"new", "established"} {
		c := measured.InState(s.name, name)
		if c == nil || c.NsPerPacket == nil {
			continue
		}
		for _, m := range s.met[state] {
			share := results.Use{NsPerPacket: m.ns}.Ns() * m.times / *c.NsPerPacket
			patient.Ways[state] = append(patient.Ways[state], cure.Met{Rule: m.rule, Base: m.base, Matched: m.matches > 0, Share: share})
		}
	}
	return slices.DeleteFunc(cure.For(patient), func(c cure.Cure) bool {
		return max(c.Spares[0], c.Spares[1]) < least
	})
}

// examine compares a cured copy with its original, and returns why it is no cure.
func (q *Inquiry) examine(ctx context.Context, cured *subject, path string, advice *results.Advice) (reason string, err error) {
	if cured.file, err = rulefile.Read(path, func(string) string { return advice.Copy }); err != nil {
		return "", err
	}
	if err := q.list(ctx, cured); err != nil {
		if ctx.Err() != nil || fault.Of(err) != fault.Input {
			return "", err
		}
		return "the changed rules don't load", nil
	}
	q.model(cured)
	for ip, model := range cured.models {
		before := q.last().models[ip]
		if !before.AlikeAt(model, (*listing.Rule).Delicate) {
			return "other packets would come to rules whose effect no probe shows, such as a limit or a change of MSS", nil
		}
		if !before.AlikeAt(model, func(r *listing.Rule) bool { return r.Observes }) {
			advice.Caveats = lists.AppendNew(advice.Caveats, "Rules that count or log see fewer packets than before.")
		}
	}
	differences, packets, err := q.compare(ctx, q.last(), cured)
	advice.Probes = packets
	if len(differences) > 0 {
		d := differences[0]
		return fmt.Sprintf("it changes what becomes of %s, in the state %s", d.Words(), d.State), err
	}
	return "", err
}

// weigh fills in the gains, and returns why they are too small.
func (q *Inquiry) weigh(s *summary.Summary, name string, advice *results.Advice) (reason string) {
	var words []string
	verdicts := map[summary.Verdict]bool{}
	for _, state := range q.states {
		c := s.InState(name, state)
		if c == nil || c.Versus == nil || c.Versus.Size() == "" {
			return "too few rounds were measured to tell"
		}
		if codes := c.Doubts.Tripping(); len(codes) > 0 {
			return fmt.Sprintf("under load it has the doubt %s", codes[0])
		}
		v := c.Versus
		verdicts[v.Verdict] = true
		words = append(words, state+" "+v.Size())
		advice.Gains = append(advice.Gains,
			results.Gain{State: state, Percent: *v.Percent, Low: *v.Low, High: *v.High, Verdict: string(v.Verdict)})
	}
	if !verdicts[summary.Faster] || verdicts[summary.Slower] {
		return "it is no clear gain: " + strings.Join(words, ", ")
	}
	return ""
}
