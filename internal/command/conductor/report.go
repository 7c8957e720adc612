package conductor

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"twice/internal/command/conductor/cfg"
	"twice/internal/command/conductor/wire"
)

// Timestamp is local time as Python's isoformat writes it.
type Timestamp string

func now() Timestamp { return Timestamp(time.Now().Format("2006-01-02T15:04:05.000000")) }

// Phase is what the players returned for one phase.
type Phase struct {
	Name       wire.PhaseName
	Start, End Timestamp
	Workers    []Worker
}

// Worker is one player's results. They lack the closing entry if it was lost.
type Worker struct {
	Index      int
	Player     *cfg.Player
	Start, End Timestamp
	Results    []Result
}

// Report writes each phase as it ends, so that a long test takes no more memory
// than a short one and an interrupted one keeps what it has.
type Report interface {
	Begin(test *cfg.Test) error
	Phase(trial int, p Phase) error
	End(complete bool) error
}

func flush(w *bufio.Writer) error {
	if err := w.Flush(); err != nil {
		return fmt.Errorf("writing the results: %w", err)
	}
	return nil
}

// TextReport prints "CODE MESSAGE" for each result, and the steps' own stderr
// to stderr. If file is not nil it gets the layout of Conductor's output file.
func TextReport(stdout, stderr, file io.Writer) Report {
	file = cmp.Or(file, io.Discard)
	return &textReport{out: bufio.NewWriter(stdout), stderr: stderr, file: bufio.NewWriter(file), raw: file}
}

type textReport struct {
	out, file   *bufio.Writer
	stderr, raw io.Writer
	endAt       int64 // where in the file the end time belongs
	trial       int
}

func (r *textReport) Begin(test *cfg.Test) error {
	start := now()
	fmt.Fprintf(r.file, "Conductor Test Results\n%s\n\nStart Time: %s\nEnd Time: ", strings.Repeat("=", 21), start)
	r.endAt = int64(r.file.Buffered())
	fmt.Fprintf(r.file, "%-*s\nTotal Trials: %d\nTotal Workers: %d\n\n", len(start), "unknown", test.Trials, len(test.Players))
	return flush(r.file)
}

func (r *textReport) Phase(trial int, p Phase) error {
	if trial != r.trial {
		r.trial = trial
		fmt.Fprintf(r.file, "Trial %d:\n", trial)
	}
	fmt.Fprintf(r.file, "  Phase: %s\n", p.Name)
	for range p.Workers {
		fmt.Fprintln(r.out, wire.Received.Code, wire.Received.Message)
	}
	for _, w := range p.Workers {
		fmt.Fprintf(r.file, "    Worker: worker_%d\n      Results: %d\n", w.Index, len(w.Results))
		for _, result := range w.Results {
			fmt.Fprintln(r.out, result.Code, result.Message)
			fmt.Fprintf(r.file, "        Code: %d, Message: %s\n", result.Code, result.Message)
			if result.Stderr != "" {
				r.out.Flush() // keeps the order; an error shows at the last flush
				fmt.Fprintln(r.stderr, strings.TrimSuffix(result.Stderr, "\n"))
			}
		}
	}
	return errors.Join(flush(r.out), flush(r.file))
}

func (r *textReport) End(bool) error {
	if file, ok := r.raw.(io.WriterAt); ok {
		file.WriteAt([]byte(now()), r.endAt) // a pipe cannot, and goes on saying "unknown"
	}
	return nil
}

// JSONReport writes Conductor's JSON document. Its metadata comes last.
func JSONReport(w io.Writer) Report { return &jsonReport{out: bufio.NewWriter(w)} }

type jsonReport struct {
	out         *bufio.Writer
	test        *cfg.Test
	start, last Timestamp
	trial       int
	depth       int
	filled      bool // the open object or list has a member
}

// member starts a member of the open object, or of the open list if key is "".
func (r *jsonReport) member(key string) {
	if r.filled {
		r.out.WriteByte(',')
	}
	r.filled = true
	r.newline()
	if key != "" {
		fmt.Fprintf(r.out, "%q: ", key)
	}
}

func (r *jsonReport) newline() { r.out.WriteString("\n" + strings.Repeat("  ", r.depth)) }

func (r *jsonReport) open(key string, bracket byte) {
	r.member(key)
	r.out.WriteByte(bracket)
	r.depth++
	r.filled = false
}

func (r *jsonReport) close(bracket byte) {
	r.depth--
	r.filled = true
	r.newline()
	r.out.WriteByte(bracket)
}

func (r *jsonReport) put(key string, value any) {
	r.member(key)
	text, _ := json.Marshal(value) // strings and numbers only
	r.out.Write(text)
}

func (r *jsonReport) Begin(test *cfg.Test) error {
	r.test, r.start, r.depth = test, now(), 1
	r.out.WriteByte('{')
	r.open("trials", '[')
	return nil
}

func (r *jsonReport) Phase(trial int, p Phase) error {
	if trial != r.trial {
		r.endTrial()
		r.trial = trial
		r.open("", '{')
		r.put("trial_number", trial)
		r.put("start_time", p.Start)
		r.open("phases", '{')
	}
	r.last = p.End
	r.open(string(p.Name), '{')
	r.put("start_time", p.Start)
	r.put("end_time", p.End)
	r.open("workers", '{')
	for _, w := range p.Workers {
		r.open(fmt.Sprint("worker_", w.Index), '{')
		r.put("name", w.Player.Name)
		r.put("start_time", w.Start)
		r.put("end_time", w.End)
		r.open("results", '[')
		for _, result := range w.Results {
			r.put("", result)
		}
		r.close(']')
		r.close('}')
	}
	r.close('}')
	r.close('}')
	return flush(r.out)
}

func (r *jsonReport) endTrial() {
	if r.trial > 0 {
		r.close('}')
		r.put("end_time", r.last)
		r.close('}')
	}
}

func (r *jsonReport) End(complete bool) error {
	r.endTrial()
	r.close(']')
	r.open("metadata", '{')
	r.put("start_time", r.start)
	r.put("end_time", now())
	r.put("total_trials", r.test.Trials)
	r.put("total_workers", len(r.test.Players))
	r.put("complete", complete)
	r.close('}')
	r.close('}')
	r.out.WriteByte('\n')
	return flush(r.out)
}
