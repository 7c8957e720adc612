package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/shell"
)

func (p *plain) Run(ctx context.Context, b Batch) (outcomes []Outcome, err error) {
	var stdout, stderr io.Writer = &sharedLog{&p.logMu, b.Log}, &sharedLog{&p.logMu, b.Stderr}
	if b.Stderr == nil {
		stderr = stdout
	}
	at := b.At
	for _, c := range b.Commands {
		o, err := p.command(ctx, p.current(), c, at, stdout, stderr)
		if err != nil {
			return outcomes, p.failed(ctx, err)
		}
		outcomes = append(outcomes, o)
		at = 0 // only the first waits
		if o.Failure != "" && !c.MayFail {
			break
		}
	}
	return outcomes, nil
}

// job is one command in one session.
type job struct {
	session *session
	group   int
	tail    shell.Tail
	// stdout is switched off before the job's logs may be closed.
	stdout redirect

	done   chan struct{} // closed once the fields below are set
	status int
	alive  bool // it left processes in its group
	err    error

	copied  chan struct{} // closed once a kept job's last output is in
	copyErr error

	logging   context.Context // ends, with the cause, once a log has failed
	logFailed context.CancelCauseFunc
}

// watched writes to the job's tail and to a log, and notices when that fails.
type watched struct {
	job *job
	log io.Writer
}

func (w watched) Write(b []byte) (int, error) {
	w.job.tail.Write(b)
	if _, err := w.log.Write(b); err != nil {
		w.job.logFailed(err)
	}
	return len(b), nil
}

// start arms a command, and releases it at the given time.
func (p *plain) start(ctx context.Context, t *openTrial, c Command, at clock.Time, stdout, stderr io.Writer) (*job, error) {
	s, err := p.take(ctx)
	if err != nil {
		return nil, err
	}
	j := &job{session: s, done: make(chan struct{})}
	j.logging, j.logFailed = context.WithCancelCause(context.Background())
	j.stdout.set(watched{j, stdout})
	s.stderr.set(watched{j, stderr})
	stop := s.obey(ctx)
	j.group, err = s.arm(commandScript(p.scope(t), c, stdout == stderr), &j.tail)
	if err == nil && at != 0 {
		err = clock.SleepUntil(ctx, at)
	}
	if !stop() || err != nil {
		p.drop(s)
		return nil, errors.Join(err, ctx.Err())
	}
	io.WriteString(s.out, "\n") // if this fails, so does the reading
	go func() {
		defer close(j.done)
		var rest string
		j.status, rest, j.err = s.finish(&j.stdout)
		j.alive = rest == "alive"
	}()
	return j, nil
}

// arm sends a commandScript, and returns its process group.
func (s *session) arm(script string, said *shell.Tail) (group int, err error) {
	if s.send(script) != nil {
		return 0, s.lost()
	}
	line, err := s.until(io.Discard)
	if err != nil {
		return 0, s.lost()
	}
	word, armed := strings.CutPrefix(line, "armed ")
	if !armed {
		<-s.synced
	}
	group, err = strconv.Atoi(word)
	if !armed || err != nil || group <= 1 {
		return 0, fmt.Errorf("starting a command: %s", said)
	}
	return group, nil
}

func (p *plain) command(ctx context.Context, t *openTrial, c Command, at clock.Time, stdout, stderr io.Writer) (Outcome, error) {
	var captured shell.Capture
	if c.Capture && !c.Background {
		stdout = io.MultiWriter(&captured, stdout)
	}
	j, err := p.start(ctx, t, c, at, stdout, stderr)
	if err != nil {
		return Outcome{}, err
	}
	o := Outcome{Started: clock.Now()}
	if c.Background {
		p.keep(t, j)
		go p.await(p.alive, j, c) // for its time limit; retire reports the rest
		return o, nil
	}
	if o.TimedOut, err = p.await(ctx, j, c); err != nil {
		p.drop(j.session)
		j.stdout.set(nil)
		return o, err
	}
	if j.alive {
		p.keep(t, j)
	} else {
		p.giveBack(j.session)
	}
	o.Exit, o.Took, o.Tail = j.status, clock.Now().Sub(o.Started), j.tail.String()
	o.Stdout, err = captured.Bytes()
	switch {
	case o.TimedOut && !c.Interrupt:
		o.Failure = "timed out after " + c.Limit().String()
	case !o.TimedOut && o.Exit != 0:
		o.Failure = fmt.Sprint("exit status ", o.Exit)
	case err != nil:
		o.Failure = err.Error()
	}
	return o, nil
}

// await waits for a job, and stops it at its time limit or when it is not wanted.
func (p *plain) await(ctx context.Context, j *job, c Command) (timedOut bool, err error) {
	var limit <-chan time.Time
	if c.Limit() > 0 {
		limit = time.After(c.Limit())
	}
	signal := "TERM"
	select {
	case <-j.done:
		return false, errors.Join(j.err, context.Cause(j.logging))
	case <-limit:
		timedOut = true
		if c.Interrupt {
			signal = "INT"
		}
	case <-j.logging.Done():
		err = context.Cause(j.logging)
	case <-ctx.Done():
		err = context.Cause(ctx)
		if p.holding.Load() {
			return false, err // it may be restarting the host
		}
	}
	patience := p.patience() + 2*shell.Grace
	if ctx.Err() != nil {
		patience = 2 * shell.Grace
	}
	stopping, cancel := context.WithTimeoutCause(p.alive, patience, errors.New("a command could not be ended"))
	defer cancel()
	stopErr := p.do(stopping, fmt.Sprintf("twice_stop %s %d", signal, j.group), io.Discard)
	if stopErr == nil {
		select {
		case <-j.done:
			stopErr = j.err
		case <-stopping.Done():
			stopErr = context.Cause(stopping)
		}
	}
	return timedOut, cmp.Or(err, stopErr)
}

// keep sets a job's session aside for the output of what the job leaves running.
func (p *plain) keep(t *openTrial, j *job) {
	p.poolMu.Lock()
	defer p.poolMu.Unlock()
	p.lingering[t] = append(p.lingering[t], j)
	j.copied = make(chan struct{})
	go func() {
		defer close(j.copied)
		<-j.done
		if j.err == nil {
			_, _, j.copyErr = j.session.finish(&j.stdout)
		}
	}()
}

// retire takes the last output of a trial's jobs, which have been ended.
func (p *plain) retire(ctx context.Context, t *openTrial) (err error) {
	p.poolMu.Lock()
	jobs := p.lingering[t]
	delete(p.lingering, t)
	p.poolMu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, p.lease)
	defer cancel()
	for _, j := range jobs {
		stop := j.session.obey(ctx)
		<-j.done
		if j.err == nil {
			j.session.send("twice_done 0") // if this fails, so does the reading
		}
		<-j.copied
		if stop() && j.err == nil && j.copyErr == nil {
			p.giveBack(j.session)
		} else {
			p.drop(j.session)
		}
		err = cmp.Or(err, context.Cause(j.logging))
	}
	return err
}
