package desk

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
)

// Decode reads JSON.
func Decode[T any](t testing.TB, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in:\n%.3000s", err, text)
	}
	return v
}

// Output waits for a job to succeed, and decodes what it printed.
func Output[T any](j *Job) T {
	j.t.Helper()
	return Decode[T](j.t, j.Exits(0).Stdout())
}

// Summary waits for the job, and decodes the summary that it printed, whatever its status.
func (j *Job) Summary() *summary.Summary {
	j.t.Helper()
	j.Wait()
	s := Decode[summary.Summary](j.t, j.Stdout())
	return &s
}

// Completes waits for a run that succeeds with no failed trial, and a sample of every case.
func (j *Job) Completes() *summary.Summary {
	j.t.Helper()
	s := j.Exits(0).Summary()
	if !s.Complete || len(s.Failures) > 0 || len(s.Cases) == 0 {
		j.t.Fatalf("%v is incomplete:\n%s", j.Cmd.Args, j.Stdout())
	}
	for _, c := range s.Cases {
		if len(c.Samples) == 0 {
			j.t.Fatalf("%s has no sample", c.Name)
		}
	}
	return s
}

// Trials returns those of a results folder.
func (d *Desk) Trials(dir string) (trials []*results.Trial) {
	d.Helper()
	folder, err := results.Open(d.Path(dir))
	d.Check(err)
	defer folder.Close()
	d.Check(folder.Each(func(t *results.Trial) error {
		trials = append(trials, t)
		return nil
	}))
	return trials
}

// Balanced checks that every ledger, of a case or a stream, explains all but a thousandth of its frames.
func Balanced(t testing.TB, s *summary.Summary) {
	t.Helper()
	for _, c := range s.Cases {
		if l := c.Ledger; l != nil && !addsUp(*l, l.Offered/1000) {
			t.Errorf("%s: the ledger is out: %+v", c.Name, *l)
		}
		for _, stream := range c.Streams {
			if l := stream.Ledger; !addsUp(l, l.Offered/1000) {
				t.Errorf("%s, stream %s: the ledger is out: %+v", c.Name, stream.Name, l)
			}
		}
	}
}

// BalancedExactly checks that each case has samples and forwarded, and that its ledger explains every frame.
func BalancedExactly(t testing.TB, s *summary.Summary) {
	t.Helper()
	for _, c := range s.Cases {
		if len(c.Samples) == 0 || c.Ledger == nil {
			t.Fatalf("%s has no sample", c.Name)
		}
		if l := *c.Ledger; l.Received == 0 || !addsUp(l, 0) {
			t.Errorf("%s: the ledger is out: %+v", c.Name, l)
		}
	}
}

func addsUp(l results.Ledger, slack int64) bool {
	sum := l.Received + l.Unexplained
	for _, n := range l.Dropped {
		sum += n
	}
	return l.Offered != 0 && sum == l.Offered && max(l.Unexplained, -l.Unexplained) <= slack
}

// Doubted reports whether a case has a doubt with the code, and with each of the words in its message.
func Doubted(c *summary.Case, code string, words ...string) bool {
	return slices.ContainsFunc(c.Doubts, func(d results.Doubt) bool {
		lacks := func(word string) bool { return !strings.Contains(d.Message, word) }
		return string(d.Code) == code && !slices.ContainsFunc(words, lacks)
	})
}

// Median returns that of one of a case's further metrics, which must be there.
func Median(t testing.TB, c *summary.Case, metric string) float64 {
	t.Helper()
	i := slices.IndexFunc(c.Metrics, func(m *summary.Metric) bool { return m.Metric == metric })
	if i < 0 || len(c.Metrics[i].Samples) != len(c.Samples) {
		t.Fatalf("%s lacks the metric %s in some trial", c.Name, metric)
	}
	return *c.Metrics[i].Median
}
