package agent

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"
)

// outlet is where a batch's output goes: to its own call, and after that to a
// call that follows it. Between the two, writers wait, so nothing is buffered.
type outlet struct {
	mu      sync.Mutex
	changed *sync.Cond
	to      io.Writer // nil between the calls
	done    chan struct{}
	once    sync.Once
}

func newOutlet(to io.Writer) *outlet {
	o := &outlet{to: to, done: make(chan struct{})}
	o.changed = sync.NewCond(&o.mu)
	return o
}

func (o *outlet) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.to == nil {
		o.changed.Wait()
	}
	return o.to.Write(p)
}

func (o *outlet) redirect(to io.Writer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.to != io.Discard {
		o.to = to
		o.changed.Broadcast()
	}
}

// close drops all further output.
func (o *outlet) close() {
	o.redirect(io.Discard)
	o.once.Do(func() { close(o.done) })
}

// followDeadline frees the writers if the controller never follows them.
const followDeadline = time.Minute

// outlets are those that wait to be followed, by number.
type outlets struct {
	mu      sync.Mutex
	last    int
	waiting map[int]*outlet
}

// park returns the number by which to follow o until the scope's processes are ended.
func (t *outlets) park(o *outlet, s *scope) int {
	o.redirect(nil)
	s.mu.Lock()
	s.outlets = append(s.outlets, o)
	if s.closed {
		o.close()
	}
	s.mu.Unlock()

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting == nil {
		t.waiting = map[int]*outlet{}
	}
	t.last++
	id := t.last
	t.waiting[id] = o
	time.AfterFunc(followDeadline, func() {
		if o := t.take(id); o != nil {
			o.close()
		}
	})
	return id
}

func (t *outlets) take(id int) *outlet {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.waiting[id]
	delete(t.waiting, id)
	return o
}

func (t *outlets) follow(ctx context.Context, id int, _ io.Reader, out io.Writer) (struct{}, error) {
	o := t.take(id)
	if o == nil {
		return struct{}{}, fmt.Errorf("there is no output number %d to follow", id)
	}
	defer o.close()
	o.redirect(out)
	select {
	case <-o.done:
	case <-ctx.Done():
	}
	return struct{}{}, nil
}

// abandon is for when the controller has gone.
func (t *outlets) abandon() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, o := range t.waiting {
		o.close()
	}
}
