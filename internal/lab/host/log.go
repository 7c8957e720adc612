package host

import (
	"fmt"
	"io"
	"sync"
)

// sharedLog lets a host's batches, which may overlap, write to one log or none.
type sharedLog struct {
	mu *sync.Mutex
	to io.Writer
}

func (l sharedLog) Write(p []byte) (int, error) {
	if l.to == nil {
		return len(p), nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	n, err := l.to.Write(p)
	if err != nil {
		err = fmt.Errorf("storing its output on the controller: %w", err)
	}
	return n, err
}

// splitLog sorts the writes of agent.Steps.Split.
type splitLog struct{ stdout, stderr io.Writer }

func (l splitLog) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	to := l.stdout
	if p[0] == 2 {
		to = l.stderr
	}
	n, err := to.Write(p[1:])
	return n + 1, err
}

// forgivingLog keeps its first error for later.
type forgivingLog struct {
	to  io.Writer
	err error
}

func (l *forgivingLog) Write(p []byte) (int, error) {
	if l.err == nil {
		_, l.err = l.to.Write(p)
	}
	return len(p), nil
}

// redirect is a writer whose destination can change. It starts with none.
type redirect struct {
	mu sync.Mutex
	to io.Writer
}

// Locked lets several goroutines write to w, which may be nil.
func Locked(w io.Writer) io.Writer { return &redirect{to: w} }

func (r *redirect) set(to io.Writer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.to = to
}

func (r *redirect) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.to == nil {
		return len(p), nil
	}
	return r.to.Write(p)
}
