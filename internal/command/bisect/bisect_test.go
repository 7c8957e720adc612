package bisect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv/fuzz"
)

// history is a simulated bench. Its speed drifts by a third from round to round.
type history struct {
	value           func(revision int) float64
	seed            uint64
	noise           float64
	better          results.Better
	limit           results.Limit
	unbuilt, broken []int
	// trouble may fail a trial; rig may fail a whole round.
	trouble func(round, revision int) bool
	rig     func(round int) error

	round int
	kept  []Round
}

func step(at int, factor float64) func(int) float64 {
	return func(i int) float64 {
		if i >= at {
			return 1000 * factor
		}
		return 1000
	}
}

func (h *history) Round(_ context.Context, revisions []int) (samples []Sample, err error) {
	if h.rig != nil {
		if err := h.rig(h.round + 1); err != nil {
			return nil, err
		}
	}
	for _, i := range revisions {
		if slices.Contains(h.unbuilt, i) {
			return nil, &Unusable{i, "no build"}
		}
	}
	h.round++
	random := rand.New(rand.NewPCG(h.seed, uint64(h.round)))
	drift := 0.85 + 0.3*random.Float64()
	for _, i := range revisions {
		value := h.value(i) * drift * math.Exp(h.noise*random.NormFloat64())
		sample := Sample{Sample: summary.Sample{Metric: results.Metric{Name: "rate", Unit: "pps", Value: value, Better: h.better}, Limit: h.limit}}
		if slices.Contains(h.broken, i) || h.trouble != nil && h.trouble(h.round, i) {
			sample = Sample{Failure: "no boot"}
		}
		samples = append(samples, sample)
	}
	return samples, nil
}

func (h *history) Keep(r Round) error {
	h.kept = append(h.kept, r)
	return nil
}

func job(n int) Job {
	j := Job{Rounds: 8, Margin: 0.01}
	for i := range n {
		j.Revisions = append(j.Revisions, Revision{ID: fmt.Sprint(i), Name: fmt.Sprint("r", i)})
	}
	return j
}

func (h *history) search(t *testing.T, n int) *Result {
	t.Helper()
	r, err := job(n).Run(t.Context(), h)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestFindsTheStep(t *testing.T) {
	for _, c := range []struct {
		name          string
		factor, noise float64
		better        results.Better
		verdict       summary.Verdict
		least, rounds int // of 200 runs right; the most rounds on average
	}{
		{"regression", 0.95, 0.01, results.Higher, summary.Slower, 199, 30},
		{"noisy regression", 0.95, 0.025, results.Higher, summary.Slower, 190, 80},
		{"improvement", 1.05, 0.01, results.Higher, summary.Faster, 199, 30},
		{"more latency", 1.05, 0.01, results.Lower, summary.Slower, 199, 30},
		{"less latency", 0.95, 0.01, results.Lower, summary.Faster, 199, 30},
		{"down to zero", 0, 0.01, results.Higher, summary.Slower, 200, 30},
		{"no noise", 0.95, 0, results.Higher, summary.Slower, 200, 20},
	} {
		right, wrong, rounds := 0, 0, 0
		for seed := range 200 {
			culprit := 1 + seed%63
			r := (&history{value: step(culprit, c.factor), seed: uint64(seed), noise: c.noise, better: c.better}).search(t, 64)
			if rounds += r.Rounds; r.Verdict == Found && r.Commits[0] == fmt.Sprint(culprit) && r.Versus.Verdict == c.verdict {
				right++
			} else if r.Verdict == Found {
				wrong++
			}
		}
		t.Logf("%s: %d right, %d wrong, %d rounds", c.name, right, wrong, rounds/200)
		if right < c.least || wrong > 2 || rounds/200 > c.rounds {
			t.Errorf("%s: want %d right in %d rounds", c.name, c.least, c.rounds)
		}
	}
}

func TestFlatHistoriesBlameNobody(t *testing.T) {
	blamed := 0
	for seed := range 1000 {
		if r := (&history{value: step(0, 1), seed: uint64(seed), noise: 0.03}).search(t, 64); r.Verdict != None || len(r.Commits) > 0 {
			blamed++
		}
	}
	if t.Log(blamed, "of 1000"); blamed > 10 {
		t.Error("too many false alarms")
	}
}

func TestSkips(t *testing.T) {
	for _, c := range []struct {
		unbuilt, broken []int
		want            string
	}{
		{[]int{31}, []int{15, 47}, "found [20]"},
		{[]int{21}, []int{22}, "found [20]"},
		{nil, []int{19}, "range [19 20]"},
		{[]int{20}, nil, "range [20 21]"},
		{[]int{18, 20}, []int{19}, "range [18 19 20 21]"},
	} {
		r := (&history{value: step(20, 0.9), noise: 0.01, unbuilt: c.unbuilt, broken: c.broken}).search(t, 64)
		if got := fmt.Sprint(r.Verdict, " ", r.Commits); got != c.want || len(r.Skipped) == 0 {
			t.Errorf("%v: got %s, skipping %v", c, got, r.Skipped)
		}
	}
}

func TestALongBrokenStretchIsNotWalked(t *testing.T) {
	h := &history{value: step(500, 0.9), noise: 0.01}
	for i := 100; i < 900; i++ {
		h.unbuilt = append(h.unbuilt, i)
	}
	r := h.search(t, 1000)
	if text := r.Text(); r.Verdict != Range || !slices.Contains(r.Commits, "500") || len(r.Skipped) > 2*maxSkipped || !strings.Contains(text, "more, which --json lists") {
		t.Error(text)
	}
}

func TestASlowDeclineIsARange(t *testing.T) {
	for seed := range 20 {
		r := (&history{value: func(i int) float64 { return 1000 - float64(i) }, seed: uint64(seed), noise: 0.002}).search(t, 64)
		if r.Verdict != Range {
			t.Fatal(r.Text())
		}
	}
}

func TestASecondCulpritIsMentioned(t *testing.T) {
	r := (&history{value: func(i int) float64 { return step(10, 0.9)(i) * step(40, 0.8)(i) }, noise: 0.002}).search(t, 64)
	if !slices.Equal(r.Commits, []string{"40"}) || !strings.Contains(r.Text(), "other revisions changed") {
		t.Error(r.Text())
	}
}

func TestRatesThatAreNotTheDevicesGiveNoVerdict(t *testing.T) {
	r := (&history{value: step(9, 0.9), noise: 0.01, limit: results.LimitGenerator}).search(t, 16)
	if r.Verdict != None || !strings.Contains(r.Text(), "not ruled out: the generator") {
		t.Error(r.Text())
	}
}

func TestFaultsOfTheRigBlameNoRevision(t *testing.T) {
	want := (&history{value: step(20, 0.9), noise: 0.01}).search(t, 64)
	for from := 1; from <= want.Rounds; from++ {
		for name, trouble := range map[string]func(round, revision int) bool{
			"a short outage": func(round, _ int) bool { return round == from || round == from+1 },
			"one bad boot":   func(round, revision int) bool { return round == from && revision != 0 && revision != 63 },
		} {
			r := (&history{value: step(20, 0.9), noise: 0.01, trouble: trouble}).search(t, 64)
			if !slices.Equal(r.Commits, want.Commits) || len(r.Skipped) > 0 {
				t.Fatalf("%s in round %d: %s", name, from, r.Text())
			}
		}
		h := &history{value: step(20, 0.9), noise: 0.01, trouble: func(round, _ int) bool { return round >= from }}
		if r, err := job(64).Run(t.Context(), h); r != nil || err == nil || len(h.kept) != from-1 {
			t.Fatalf("a dead lab from round %d: %v, %v, and %d rounds kept", from, r, err, len(h.kept))
		}
	}
}

func TestResumingAnywhereChangesNothing(t *testing.T) {
	fresh := func() *history {
		return &history{value: step(20, 0.95), noise: 0.015, unbuilt: []int{31}, broken: []int{19}}
	}
	want, cut := fresh().search(t, 64), errors.New("cut")
	for at := 1; at <= want.Rounds; at++ {
		h, j := fresh(), job(64)
		h.rig = func(round int) error { return map[bool]error{true: cut}[round == at] }
		if r, err := j.Run(t.Context(), h); r != nil || !errors.Is(err, cut) {
			t.Fatalf("round %d: %v, %v", at, r, err)
		}
		stored, _ := json.Marshal(h.kept)
		if err := json.Unmarshal(stored, &j.Past); err != nil {
			t.Fatal(err)
		}
		h.rig = nil
		if got, err := j.Run(t.Context(), h); err != nil || !reflect.DeepEqual(got, want) || h.round != want.Rounds {
			t.Fatalf("round %d: %v after %d rounds: %+v", at, err, h.round, got)
		}
	}
}

func TestSample(t *testing.T) {
	if got := Spread(64, 4); !slices.Equal(got, []int{0, 21, 42, 63}) || !slices.Equal(Spread(3, 9), []int{0, 1, 2}) {
		t.Fatal(got)
	}
	h := &history{value: step(20, 0.9), unbuilt: []int{21}, broken: []int{63}}
	skipped, err := job(64).Sample(t.Context(), h, 4)
	if err != nil || len(skipped) != 2 || h.round != 8 || !slices.Equal(h.kept[len(h.kept)-1].Revisions, []int{0, 42}) {
		t.Error(skipped, err, h.kept)
	}
}

// Stored rounds may be anything, and must give a result or an error.
func FuzzPast(f *testing.F) {
	fuzz.Add(f, `[{"revisions":[0,3],"samples":[{"value":1},{"value":0}]}]`)
	fuzz.Add(f, `[{"revisions":[0,3],"samples":[{"failure":"x"},{"name":"y"}]}]`)
	fuzz.Add(f, `[{"revisions":[0,3],"unusable":{"revision":3}}]`)
	f.Fuzz(func(t *testing.T, stored string) {
		j := job(4)
		if json.Unmarshal([]byte(stored), &j.Past) != nil {
			return
		}
		if r, err := j.Run(t.Context(), &history{value: step(2, 0.5)}); err == nil && r.Text() == "" {
			t.Fatal("no result")
		}
	})
}
