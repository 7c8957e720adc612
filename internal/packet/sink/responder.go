package sink

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"twice/internal/packet/frame"
)

const requestLen = 128

// responder keeps the path to the sink open: it answers ARP and neighbour
// solicitations, and sends learning frames.
type responder struct {
	fd      int
	mac     frame.MAC
	config  Config
	stop    *os.File // a pipe, whose closing ends the wait
	stopped sync.WaitGroup
}

// listener passes on requests that wait, each with any tag that the kernel has taken out of it.
type listener func(each func(request []byte, tag uint16))

// addResponder takes over a descriptor that never blocks.
func (s *Sink) addResponder(fd int, mac frame.MAC, c Config, listen listener) error {
	ended, stop, err := os.Pipe()
	if err != nil {
		return errors.Join(err, unix.Close(fd))
	}
	r := &responder{fd: fd, mac: mac, config: c, stop: stop}
	s.responders = append(s.responders, r)
	r.teach()
	r.stopped.Go(func() {
		defer ended.Close()
		r.run(ended, listen)
	})
	return nil
}

func (r *responder) teach() {
	if r.config.Learn > 0 {
		r.send(frame.Learning(r.mac, r.config.LearnVLAN))
	}
}

// send may lose a frame as the wire may: the asker asks again, and another
// learning frame follows.
func (r *responder) send(b []byte) { unix.Write(r.fd, b) }

func (r *responder) answer(request []byte, tag uint16) {
	if reply := frame.Answer(request, r.mac, r.config.Answer); reply != nil {
		r.send(frame.Tagged(reply, tag))
	}
}

// run waits by poll(2), as Go's own poller can't watch FreeBSD's bpf.
func (r *responder) run(ended *os.File, listen listener) {
	waits := []unix.PollFd{{Fd: int32(ended.Fd()), Events: unix.POLLIN}, {Fd: int32(r.fd), Events: unix.POLLIN}}
	for due := time.Now().Add(r.config.Learn); waits[0].Revents == 0; {
		timeout := -1
		if r.config.Learn > 0 {
			if !time.Now().Before(due) {
				r.teach()
				due = time.Now().Add(r.config.Learn)
			}
			timeout = int(max(0, time.Until(due).Milliseconds())) + 1
		}
		if n, _ := unix.Poll(waits, timeout); n > 0 && waits[1].Revents != 0 { // else a signal, or the next is due
			listen(r.answer)
		}
	}
}

func (r *responder) close() error {
	err := r.stop.Close()
	r.stopped.Wait()
	return errors.Join(err, unix.Close(r.fd))
}
