package host

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"twice/internal/base/shell"
)

// link is the two pipes to a host, and the process at their far end, if any.
type link struct {
	in  *bufio.Reader
	out io.WriteCloser

	cmd    *exec.Cmd
	stdout *os.File // under in
	// carrier is set where the process only carries the connection, as ssh does.
	carrier bool
	stderr  shell.Tail
	exited  chan struct{} // closed once cmd has ended and its stderr is read
	once    sync.Once
}

// startLink starts cmd in a session of its own, out of reach of the terminal's
// Ctrl-C. Its stderr goes to cmd.Stderr, if set, and into errors.
func startLink(cmd *exec.Cmd) (*link, error) {
	// With pipes of our own, Wait does not close them on unread output.
	stdin, out, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	in, stdout, err := os.Pipe()
	if err != nil {
		out.Close()
		return nil, err
	}
	defer stdout.Close()

	l := &link{in: bufio.NewReaderSize(in, 64<<10), out: out, cmd: cmd, stdout: in, exited: make(chan struct{})}
	cmd.Stdin, cmd.Stdout = stdin, stdout
	if cmd.Stderr == nil {
		cmd.Stderr = &l.stderr
	} else {
		cmd.Stderr = io.MultiWriter(&l.stderr, cmd.Stderr)
	}
	cmd.WaitDelay = 200 * time.Millisecond // a shared ssh master keeps stderr open
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Setsid = !cmd.SysProcAttr.Setpgid
	if err := cmd.Start(); err != nil {
		in.Close()
		out.Close()
		return nil, err
	}
	go func() {
		cmd.Wait() // the status is in ProcessState
		close(l.exited)
	}()
	return l, nil
}

func (l *link) waitExit(patience time.Duration) bool {
	if l.cmd == nil {
		return true
	}
	select {
	case <-l.exited:
		return true
	case <-time.After(patience):
		return false
	}
}

func (l *link) endInput() { l.once.Do(func() { l.out.Close() }) }

// close ends the far side's input, and kills a process that outstays patience.
// It reports whether that was not needed.
func (l *link) close(patience time.Duration) (inTime bool) {
	l.endInput()
	inTime = l.waitExit(patience)
	if !inTime {
		syscall.Kill(-l.cmd.Process.Pid, syscall.SIGKILL)
		l.waitExit(shell.Grace)
	}
	if l.cmd != nil {
		l.stdout.Close()
	}
	return inTime
}

// release ends the far side's input but lets it take its time, since it may be
// the agent itself, resetting its host.
func (l *link) release() {
	l.endInput()
	go l.close(closeDeadline)
}

// abandon closes a link whose host has been lost.
func (l *link) abandon() {
	if l.carrier {
		l.close(100 * time.Millisecond)
	} else {
		l.close(shell.Grace + time.Second)
	}
}

// why explains a link that has broken.
func (l *link) why() error {
	cause := "the connection closed"
	if l.cmd != nil && l.waitExit(2*time.Second) && l.cmd.ProcessState != nil {
		cause += fmt.Sprintf(" (%v)", l.cmd.ProcessState)
	}
	if said := l.stderr.String(); said != "" {
		cause += ": " + said
	}
	return errors.New(cause)
}
