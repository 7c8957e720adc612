package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
)

const (
	startDeadline = time.Minute // enough to set huge pages aside
	// lastWords is how long a guest that has panicked may go on printing.
	lastWords = 2 * time.Second
)

// Files is what QEMU inherits.
type Files []*os.File

// Add returns the number by which QEMU knows the file.
func (f *Files) Add(file *os.File) int {
	*f = append(*f, file)
	return 2 + len(*f)
}

// Socket returns one end of a connection, and the number of QEMU's end.
func (f *Files) Socket() (*os.File, int, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, 0, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(ends[0]), "QEMU's socket"), f.Add(os.NewFile(uintptr(ends[1]), "socket")), nil
}

// Close closes this process's copies.
func (f *Files) Close() {
	for _, file := range *f {
		file.Close()
	}
	*f = nil
}

// Machine is a running QEMU. It has a network namespace of its own, with no
// links, and it ends with this process.
type Machine struct {
	Pid int

	process *os.Process
	console *console
	stderr  shell.Tail
	monitor *monitor
	vcpus   []int // their threads
	cpus    CPUs

	byGuest, paused, killed atomic.Bool
	done                    chan struct{}
	exit                    error
}

// Start starts a guest on cpus, and copies its console to log. It closes files.
func Start(ctx context.Context, program string, c Config, files *Files, cpus CPUs, log io.Writer) (*Machine, error) {
	defer files.Close()
	conn, number, err := files.Socket()
	if err != nil {
		return nil, err
	}
	c.Monitor = number
	m := &Machine{cpus: cpus, done: make(chan struct{})}
	cmd := exec.Command(program, c.CommandLine()...)
	started := make(chan struct{})
	m.console = &console{log: log, panicked: func() {
		time.AfterFunc(lastWords, func() {
			<-started
			cmd.Process.Kill()
		})
	}}
	cmd.Stdout, cmd.Stderr = m.console, &m.stderr
	cmd.ExtraFiles = *files
	cmd.WaitDelay = time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	ended, err := startTethered(cmd)
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("starting %s: %w", program, err)
	}
	close(started)
	files.Close()
	m.process, m.Pid = cmd.Process, cmd.Process.Pid
	m.monitor = newMonitor(conn, m.hear)
	go func() {
		m.exit = <-ended
		conn.SetReadDeadline(time.Now().Add(time.Second)) // a child of QEMU may hold the other end
		<-m.monitor.done
		conn.Close()
		close(m.done)
	}()
	if err := m.release(ctx); err != nil {
		if errors.Is(err, errMonitorClosed) && m.Ends(ctx, 5*time.Second) {
			return nil, fmt.Errorf("QEMU did not start (%v); check the lab file's vm table:\n%s", m.exit, &m.stderr)
		}
		m.Close()
		return nil, err
	}
	return m, nil
}

// startTethered starts a process that the kernel kills when this one ends. That
// signal follows the thread that started it, so a thread is held until its exit.
func startTethered(cmd *exec.Cmd) (ended <-chan error, err error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
	cmd.SysProcAttr.Setsid = true // out of reach of Ctrl-C, so that reset steps can run
	results := make(chan error, 2)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		results <- err
		if err == nil {
			results <- cmd.Wait()
		}
	}()
	return results, <-results
}

// release pins the paused guest's threads, and lets it run.
func (m *Machine) release(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startDeadline, fmt.Errorf("QEMU did not answer within %v", startDeadline))
	defer cancel()
	var vcpus []struct {
		Thread int `json:"thread-id"`
	}
	if err := m.monitor.call(ctx, "qmp_capabilities", nil); err != nil {
		return err
	}
	if err := m.monitor.call(ctx, "query-cpus-fast", &vcpus); err != nil {
		return err
	}
	for _, v := range vcpus {
		m.vcpus = append(m.vcpus, v.Thread)
	}
	if err := m.pin(); err != nil {
		return err
	}
	return m.monitor.call(ctx, "cont", nil)
}

func (m *Machine) hear(event message) {
	switch event.Event {
	case "SHUTDOWN":
		m.byGuest.Store(event.Data.Guest)
	case "STOP": // a full disk, or an error in KVM
		m.paused.Store(true)
		m.process.Kill()
	}
}

// Done is closed once QEMU has ended.
func (m *Machine) Done() <-chan struct{} { return m.done }

// Ends reports whether QEMU ends within patience.
func (m *Machine) Ends(ctx context.Context, patience time.Duration) bool {
	select {
	case <-m.done:
		return true
	case <-ctx.Done():
	case <-time.After(patience):
	}
	return false
}

// Err says why the guest is gone, or returns nil while it runs and after Close.
// The blame is the device's only where the guest brought it about.
func (m *Machine) Err() error {
	panicLine, crashed, _ := m.console.findings()
	if panicLine != "" {
		<-m.done // after its last words
		panicLine, crashed, _ = m.console.findings()
	}
	select {
	case <-m.done:
	default:
		return nil
	}
	switch {
	case crashed && panicLine != "":
		return errors.New("the agent crashed in the guest")
	case panicLine != "":
		return fault.Devicef("the guest panicked (%s)", panicLine)
	case m.byGuest.Load():
		return fault.Devicef("the guest reset itself or powered off")
	case m.paused.Load():
		return fmt.Errorf("QEMU paused the guest, as it does when a disk is full or KVM fails: %s", &m.stderr)
	case m.killed.Load():
		return nil
	}
	return fmt.Errorf("QEMU ended (%v): %s", m.exit, &m.stderr)
}

// LastLines returns the end of the console.
func (m *Machine) LastLines() string { return m.console.tail.String() }

// Close ends QEMU at once, as nothing in a guest is kept.
func (m *Machine) Close() error {
	m.killed.Store(true)
	m.process.Kill()
	if !m.Ends(context.Background(), startDeadline) {
		return fmt.Errorf("QEMU (process %d) did not end within %v of being killed", m.Pid, startDeadline)
	}
	if _, _, err := m.console.findings(); err != nil {
		return fmt.Errorf("can't keep the guest's console: %w; make room and use --resume", err)
	}
	return nil
}

// Booting returns a context that ends, with the reason, when the guest is gone
// or has had limit to boot. Time in which other work held its CPUs is not
// counted, so that a busy machine doesn't convict a kernel.
func (m *Machine) Booting(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	began := time.Now()
	_, before, _ := m.Time()
	go func() {
		for !m.Ends(ctx, 100*time.Millisecond) && ctx.Err() == nil {
			_, waited, _ := m.Time()
			switch took := time.Since(began); {
			case took-max(0, waited-before) > limit:
				cancel(fault.Devicef("the guest did not come up within %v (TWICE_BOOT_TIMEOUT sets that time)", limit))
			case took > 10*limit:
				cancel(fmt.Errorf("other work left the guest too little of its CPUs to boot in %v", took.Round(time.Second)))
			}
		}
		if ctx.Err() == nil {
			cancel(m.Err())
		}
	}()
	return ctx, func() { cancel(nil) }
}
