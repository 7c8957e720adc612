package host

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab/host/agent"
)

//go:embed plain.sh
var journalFunctions string

// plain is a Host that has nothing but sh. One session, the guard, holds the
// role and resets the host when its input ends or its pings stop. Commands run
// in further sessions, one at a time in each, which are kept for the next.
type plain struct {
	record
	spec *experiment.Host
	home string // the role's folder on the host

	guard   *session
	pinging sync.Mutex
	holding atomic.Bool
	outside openTrial // numbers the undo scripts that belong to no trial

	poolMu    sync.Mutex
	idle      []*session
	all       map[*session]bool
	lingering map[*openTrial][]*job // by trial, or nil for none
}

// newPlain makes s the guard, and closes it if that fails.
func newPlain(ctx context.Context, d Dialer, s *session, resume string) (_ *plain, resumed bool, err error) {
	stop := s.obey(ctx)
	defer func() {
		if !stop() {
			err = context.Cause(ctx)
		}
		if err != nil {
			s.close(time.Second)
		}
	}()
	p := &plain{spec: d.Spec, guard: s, all: map[*session]bool{}, lingering: map[*openTrial][]*job{}}
	p.watch = newWatch(d.Lease)
	p.info = Info{Name: d.Spec.Name, System: s.facts.system, Arch: s.facts.arch, BootID: s.facts.boot}
	locate := shell.Join("twice_locate", url.QueryEscape(d.Spec.Name))
	p.home, err = s.ask(journalFunctions + locate + `; printf %s "$twice_home"`)
	if err != nil {
		return nil, false, err
	}
	var answer string
	err = awaitRole(ctx, d.Spec.Name, p.lease, d.Progress, func() (holder string, err error) {
		if answer, err = s.ask(shell.Join("twice_claim", controller(), resume)); err != nil {
			return "", fmt.Errorf("making the journal's folder (TWICE_STATE on the host names another): %w", err)
		}
		if holder, held := strings.CutPrefix(answer, "held"); held {
			return cmp.Or(strings.TrimSpace(holder), "another controller"), nil
		}
		return "", nil
	})
	if err != nil {
		return nil, false, err
	}
	if answer == "replayed" {
		p.notes = append(p.notes, "a trial was reset because an earlier run left it unfinished")
	}
	if !s.facts.groups {
		p.notes = append(p.notes, "its sh can't make process groups, so a step's children may outlive it; install setsid")
	}
	if s.send(fmt.Sprint("twice_guard ", seconds(p.lease))) != nil {
		return nil, false, s.lost()
	}
	if _, err := s.until(io.Discard); err != nil {
		return nil, false, s.lost()
	}
	context.AfterFunc(p.alive, p.hangUp)
	go func() {
		<-s.exited
		p.lose(s.lost())
	}()
	go p.run(time.Second, p.ping)
	return p, answer == "resumed", nil
}

func seconds(d time.Duration) int { return int(math.Ceil(d.Seconds())) }

func (p *plain) ping(context.Context) error {
	p.pinging.Lock()
	defer p.pinging.Unlock()
	if _, err := fmt.Fprintln(p.guard.out, seconds(p.patience())); err != nil {
		return p.guard.lost()
	}
	if _, err := p.guard.until(io.Discard); err != nil {
		return p.guard.lost()
	}
	return nil
}

// hangUp ends every wait on the host. The guard does the rest.
func (p *plain) hangUp() {
	p.guard.release()
	p.poolMu.Lock()
	defer p.poolMu.Unlock()
	for s := range p.all {
		go func() {
			s.stdout.SetReadDeadline(time.Now())
			s.close(time.Second)
		}()
	}
}

func (p *plain) Close() error {
	if p.Err() != nil && p.Err() != errLetGo {
		p.guard.abandon()
		return nil
	}
	p.lose(errLetGo)
	if !p.guard.close(closeDeadline) {
		return Named(p.info.Name, fmt.Errorf("its reset did not end within %v", closeDeadline))
	}
	return nil
}

// failed gives an error the host's name, and the first cause if there is an earlier one.
func (p *plain) failed(ctx context.Context, err error) error {
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, ErrLost):
		p.lose(err)
		err = p.Err()
	}
	return Named(p.info.Name, err)
}

// take returns a session for the caller alone, to be given back or dropped.
func (p *plain) take(ctx context.Context) (*session, error) {
	p.poolMu.Lock()
	if n := len(p.idle); n > 0 && p.Err() == nil {
		s := p.idle[n-1]
		p.idle = p.idle[:n-1]
		p.poolMu.Unlock()
		return s, nil
	}
	p.poolMu.Unlock()
	if p.Err() != nil {
		return nil, p.Err()
	}
	s, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	p.poolMu.Lock()
	p.all[s] = true
	p.poolMu.Unlock()
	if err = p.Err(); err == nil {
		err = s.do(journalFunctions, io.Discard)
	}
	if err != nil {
		p.drop(s)
		return nil, err
	}
	return s, nil
}

// connect opens one more session. Only the pings decide that a silent host is lost.
func (p *plain) connect(ctx context.Context) (*session, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.alive, cancel)()
	deadline := time.Now().Add(p.patience() + p.lease)
	for {
		s, err := openSession(ctx, p.spec, p.lease)
		if err != nil && p.Err() != nil {
			return nil, p.Err()
		}
		if !errors.Is(err, ErrUnreachable) || time.Now().After(deadline) {
			return s, err
		}
		clock.Sleep(ctx, 200*time.Millisecond)
	}
}

func (p *plain) giveBack(s *session) {
	s.stderr.set(nil)
	p.poolMu.Lock()
	defer p.poolMu.Unlock()
	p.idle = append(p.idle, s)
}

func (p *plain) drop(s *session) {
	s.stderr.set(nil)
	s.close(0)
	p.poolMu.Lock()
	defer p.poolMu.Unlock()
	delete(p.all, s)
}

// do runs one of Twice's own scripts.
func (p *plain) do(ctx context.Context, script string, stdout io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, DefaultTimeout+p.patience())
	defer cancel()
	s, err := p.take(ctx)
	if err != nil {
		return p.failed(ctx, err)
	}
	stop := s.obey(ctx)
	err = s.do(script, stdout)
	if stop() && !errors.Is(err, ErrLost) {
		p.giveBack(s)
	} else {
		p.drop(s)
	}
	return p.failed(ctx, err)
}

// scope returns the quoted folder of a trial, or for nil the session's.
func (p *plain) scope(t *openTrial) string {
	if t == nil {
		return shell.Quote(p.home + "/session")
	}
	return shell.Quote(p.home + "/trial")
}

func (p *plain) Hold(ctx context.Context, h agent.Hold) error {
	p.holding.Store(h != agent.HoldNothing)
	if h == agent.HoldNothing {
		return p.do(ctx, "rm -f "+shell.Quote(p.home+"/hold"), io.Discard)
	}
	return p.do(ctx, writeFile(shell.Quote(p.home+"/hold"), nil), io.Discard)
}

func (p *plain) Begin(ctx context.Context, t Trial) error { return p.open(ctx, newOpenTrial(t)) }

func (p *plain) open(ctx context.Context, t *openTrial) error {
	if p.current() != nil {
		return Named(p.info.Name, errors.New("a trial is already open"))
	}
	dir := p.scope(t)
	if err := p.do(ctx, fmt.Sprintf("rm -rf %s && mkdir %[1]s %[1]s/files %[1]s/input", dir), io.Discard); err != nil {
		return err
	}
	own := map[string]string{"TWICE_FILES": p.home + "/trial/files"}
	err := sendInput(t.Trial, func(input, tree string, bundle io.Reader) error {
		if bundle == nil {
			return nil
		}
		for variable, name := range map[string]string{"TWICE_INPUT": input, "TWICE_TREE": tree} {
			if name != "" {
				own[variable] = p.home + "/trial/input/" + name
			}
		}
		s, err := p.take(ctx)
		if err != nil {
			return err
		}
		defer p.drop(s)
		defer s.obey(ctx)()
		// Some tars don't say that the disk is full, but cat does.
		if err := s.feed("cd "+dir+"/input && tar -xf - || { echo | cat >probe.$$; false; }", bundle); err != nil {
			return fmt.Errorf("receiving %s: %w", cmp.Or(input, "the revision's tree"), err)
		}
		return nil
	})
	if err != nil {
		return p.failed(ctx, err)
	}
	script := []string{writeFile(dir+"/env", []byte(exports(t.Env)+exports(own)))}
	for i, c := range t.Reset {
		script = append(script, writeJob(dir+"/reset", i+1, c, "any"))
	}
	script = append(script, writeFile(dir+"/id", []byte(t.id)))
	if err := p.do(ctx, strings.Join(script, " &&\n"), io.Discard); err != nil {
		return err
	}
	p.adopt(t)
	return p.failed(ctx, p.ping(ctx)) // tells the watchdog of the load
}

func (p *plain) Journal(ctx context.Context, u Undo) error {
	t := p.current()
	numbering := t
	if t == nil {
		numbering = &p.outside
	}
	n := numbering.remember(u, p.info.BootID)
	command := Command{Script: u.Script, Timeout: agent.UndoTimeout}
	script := writeJob(p.scope(t)+"/undo", n, command, p.info.BootID)
	if u.Lasting { // the others mean nothing after a power cut
		script = writeJob(p.scope(t)+"/undo", n, command, "any") + " && sync"
	}
	err := p.do(ctx, script, io.Discard)
	if err != nil {
		numbering.forget(n)
	}
	return err
}

func (p *plain) End(ctx context.Context, log io.Writer, filesDir string) (outcomes []Outcome, err error) {
	t := p.current()
	if t == nil {
		return nil, nil
	}
	dir, kept := p.scope(t), &forgivingLog{to: sharedLog{&p.logMu, log}}
	var errs []error
	sweep := func() error {
		err := p.do(ctx, "twice_sweep "+dir, io.Discard)
		errs = append(errs, p.retire(ctx, t))
		return err
	}
	if err := sweep(); err != nil {
		return nil, err
	}
	for _, c := range t.Reset {
		o, err := p.command(ctx, t, c, 0, kept, kept)
		if err != nil {
			return outcomes, p.failed(ctx, err)
		}
		outcomes = append(outcomes, o)
	}
	if err := p.do(ctx, "rm -f "+dir+"/reset.*", io.Discard); err != nil {
		return outcomes, err
	}
	for _, u := range slices.Backward(t.due(p.info.BootID)) {
		o, err := p.command(ctx, t, Command{Script: u.Script, Timeout: agent.UndoTimeout}, 0, kept, kept)
		if err != nil {
			return outcomes, p.failed(ctx, err)
		}
		if o.Failure != "" {
			errs = append(errs, fmt.Errorf("undoing %s: %w", u.What, o.Err()))
		}
	}
	var files shell.Tail
	closing := fmt.Sprintf("rm -f %s/undo.* %[1]s/id; ls -A %[1]s/files || :", dir)
	if err := errors.Join(p.do(ctx, closing, &files), sweep()); err != nil {
		return outcomes, err
	}
	p.trial.Store(nil)
	p.end()
	if files.String() != "" && filesDir != "" {
		errs = append(errs, receiveFiles(filesDir, kept, func(w io.Writer) error {
			return p.do(ctx, "(cd "+dir+"/files && tar -cf - .)", w)
		}))
	}
	errs = append(errs, kept.err, p.do(ctx, "rm -rf "+dir, io.Discard))
	return outcomes, Named(p.info.Name, errors.Join(errs...))
}
