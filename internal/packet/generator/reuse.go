//go:build linux || freebsd

package generator

import "twice/internal/packet/frame"

// reuse tells when all buffers of a ring hold frames that a writer need only Refill.
type reuse struct {
	writer  *frame.Writer
	edition uint64
	alike   int // frames in a row of that writer's and edition
}

func (r *reuse) turnTo(w *frame.Writer) {
	if e := w.Edition(); e == 0 || e != r.edition || w != r.writer {
		r.writer, r.edition, r.alike = w, e, 0
	}
}
