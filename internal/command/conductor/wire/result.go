package wire

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"twice/internal/base/clock"
)

// Result codes. A step that fails gives its exit status.
const (
	CodeOK      = 0
	CodeError   = 1
	CodeUnknown = 2
	CodeStopped = 130
	CodeDone    = 65535
)

// Result is the data of a result message.
type Result struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	// Stderr is what a step that succeeded wrote there.
	Stderr string `json:"stderr,omitempty"`
	// Omitted counts the bytes of output that did not fit.
	Omitted int64 `json:"omitted_bytes,omitempty"`
	// Session, in the answer to a phase, accepts the session that it offered.
	Session bool `json:"session,omitempty"`
	// Clock answers a clock message.
	Clock clock.Time `json:"clock,omitempty"`
}

// Results with fixed words.
var (
	Received = Result{Message: "phase received"}
	Spawned  = Result{Message: "Spawned"}
	Done     = Result{Code: CodeDone, Message: "phases complete"}
)

const (
	timedOutPrefix = "Command timed out after "
	stoppedPrefix  = "Command stopped by the conductor"
)

// Stopped reports whether r says that its step was ended from outside.
func (r Result) Stopped() bool {
	return r.Code == CodeStopped && strings.HasPrefix(r.Message, stoppedPrefix)
}

// TimedOut reports whether r says that its step reached the time limit.
func (r Result) TimedOut() bool {
	return r.Code == CodeError && strings.HasPrefix(r.Message, timedOutPrefix)
}

// Ending is how a step that was waited for ended.
type Ending struct {
	Exit     int
	TimedOut bool
	Stopped  bool // by the conductor
}

// Output gathers what one step prints, in bounded memory.
type Output struct {
	Stdout, Stderr Excerpt
	limit          int
}

// NewOutput returns an Output whose result fits a message of limit bytes.
func NewOutput(limit int) *Output {
	return &Output{Stdout: Excerpt{keep: limit}, Stderr: Excerpt{keep: limit / 8}, limit: limit}
}

// Result words the step's end as Conductor does, followed by the output that
// Conductor drops. What is written afterwards is discarded.
func (o *Output) Result(step Step, end Ending) Result {
	var r Result
	switch {
	case end.Stopped:
		r = Result{Code: CodeStopped, Message: stoppedPrefix}
	case end.TimedOut && step.Planned:
	case end.TimedOut:
		r = Result{Code: CodeError, Message: fmt.Sprintf("%s%.10g seconds", timedOutPrefix, step.Limit().Seconds())}
	case end.Exit != 0:
		r = Result{Code: end.Exit, Message: step.Command[:prefixWithin([]byte(step.Command), o.limit/8)]}
	}
	const envelope = 1024 // the other fields, and two notes of omission
	stderr, lostErr := o.Stderr.take(o.limit / 8)
	stdout, lostOut := o.Stdout.take(o.limit - envelope - encodedSize([]byte(r.Message+stderr)))
	r.Omitted = lostOut + lostErr
	if r.Code == CodeOK {
		r.Message, r.Stderr = stdout, stderr
		return r
	}
	for _, text := range []string{stdout, stderr} {
		if text != "" {
			r.Message = strings.TrimSuffix(r.Message, "\n") + "\n" + text
		}
	}
	return r
}

// Excerpt is a writer that keeps the start and the end of a stream: a tool's
// settings and its totals. It is safe for concurrent use.
type Excerpt struct {
	mu    sync.Mutex
	keep  int
	head  []byte
	tail  []byte // a ring once it is full, with its oldest byte at next
	next  int
	total int64
}

func (e *Excerpt) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	written := len(p)
	e.total += int64(written)
	// The head's share is what must arrive whole, less the ring's.
	ring := e.keep / 8
	n := min(len(p), e.keep-ring-len(e.head))
	if len(e.head)+n > 256<<10 { // one allocation, and not a trail of ever larger ones
		e.head = slices.Grow(e.head, e.keep-len(e.head))
	}
	e.head = append(e.head, p[:n]...)
	p = p[n:]
	n = min(len(p), ring-len(e.tail))
	e.tail = append(e.tail, p[:n]...)
	p = p[n:]
	for len(p) > 0 && ring > 0 {
		n = copy(e.tail[e.next:], p)
		e.next, p = (e.next+n)%ring, p[n:]
	}
	return written, nil
}

// take empties e for good. It returns text that takes about room bytes at most
// in JSON, and the number of bytes left out of its middle.
func (e *Excerpt) take(room int) (string, int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	kept := append(append(e.head, e.tail[e.next:]...), e.tail[:e.next]...)
	share := min(room, e.keep) / 16 // no more than the ring holds
	e.keep, e.head, e.tail, e.next = 0, nil, nil, 0
	if int64(len(kept)) == e.total && encodedSize(kept) <= room {
		return string(kept), 0
	}
	// What is cut anyway is cut short, so that a flood costs the conductor little.
	head := kept[:prefixWithin(kept, share)]
	tail := kept[max(len(head), len(kept)-share):]
	tail = tail[prefixWithin(tail, encodedSize(tail)-share):]
	omitted := e.total - int64(len(head)+len(tail))
	return fmt.Sprintf("%s\n[%d bytes left out; send the output to a file, or raise --max-message-size]\n%s", head, omitted, tail), omitted
}

// nextRune returns the length of p's first character, as it is and in JSON.
func nextRune(p []byte) (size, encoded int) {
	switch r, size := utf8.DecodeRune(p); {
	case r == '"' || r == '\\' || r == '\n' || r == '\r' || r == '\t':
		return 1, 2
	case r < ' ' || r == utf8.RuneError || r == '\u2028' || r == '\u2029':
		return size, len(`\u0000`)
	default:
		return size, size
	}
}

func encodedSize(p []byte) (total int) {
	for len(p) > 0 {
		size, encoded := nextRune(p)
		p = p[size:]
		total += encoded
	}
	return total
}

// prefixWithin returns how many bytes of p take at most room bytes in JSON.
func prefixWithin(p []byte, room int) (n int) {
	for n < len(p) {
		size, encoded := nextRune(p[n:])
		room -= encoded
		if room < 0 {
			break
		}
		n += size
	}
	return n
}
