package sink

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"twice/internal/packet/frame"
)

const requestLen = 128

// responder keeps the path to the sink open: it answers ARP and neighbour
// solicitations, and sends learning frames.
type responder struct {
	socket  *os.File
	mac     frame.MAC
	config  Config
	stopped sync.WaitGroup
}

// listener passes on requests that wait, each with any tag that the kernel has
// taken out of it. It reports false where there are none.
type listener func(fd int, each func(request []byte, tag uint16)) bool

// addResponder takes over a descriptor that never blocks.
func (s *Sink) addResponder(fd int, mac frame.MAC, c Config, listen listener) error {
	r := &responder{socket: os.NewFile(uintptr(fd), c.Port), mac: mac, config: c}
	s.responders = append(s.responders, r)
	conn, err := r.socket.SyscallConn()
	if err == nil {
		err = r.teach()
	}
	if err == nil {
		r.stopped.Go(func() { r.run(conn, listen) })
	}
	return err
}

// teach sends a learning frame if they are wanted, and has the wait for
// requests end when the next is due.
func (r *responder) teach() error {
	if r.config.Learn == 0 {
		return nil
	}
	err := r.socket.SetReadDeadline(time.Now().Add(r.config.Learn))
	if err == nil {
		r.send(frame.Learning(r.mac, r.config.LearnVLAN))
	}
	return err
}

// send may lose a frame as the wire may: the asker asks again, and another
// learning frame follows.
func (r *responder) send(b []byte) { r.socket.Write(b) }

func (r *responder) answer(request []byte, tag uint16) {
	if reply := frame.Answer(request, r.mac, r.config.Answer); reply != nil {
		r.send(frame.Tagged(reply, tag))
	}
}

func (r *responder) run(conn syscall.RawConn, listen listener) {
	for {
		err := conn.Read(func(fd uintptr) bool { return listen(int(fd), r.answer) })
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = r.teach()
		}
		if err != nil {
			return // closed
		}
	}
}

func (r *responder) close() error {
	err := r.socket.Close()
	r.stopped.Wait()
	return err
}
