package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/shell"
)

// scope is all that one reset takes back: a trial, or the session around it.
type scope struct {
	dir     string // empty for a session with nothing on disk
	opening Opening
	journal *journalFile

	mu        sync.Mutex
	closed    bool // its reset has begun
	resetDone bool
	undos     []*Undo // nil where one is done, or was lost in a reboot
	processes map[*shell.Process]bool
	inherited map[int]clock.Time // an earlier agent's process groups, and their start
	outlets   []*outlet
}

func newScope(dir string, journaled bool, o Opening, boot string) (*scope, error) {
	s := &scope{dir: dir, opening: o}
	err := os.MkdirAll(s.filesDir(), 0o777)
	if err == nil && journaled {
		if s.journal, err = openJournal(dir, boot); err == nil {
			err = s.journal.commit(journalEntry{Opening: &o})
		}
	}
	if err != nil {
		s.remove()
		return nil, err
	}
	return s, nil
}

// loadScope returns the scope that an earlier agent left in dir, or nil.
func loadScope(dir, boot string) (*scope, error) {
	entries, err := readJournal(dir)
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, os.RemoveAll(dir)
	}
	s := scopeOf(entries, boot, pidSpace())
	s.dir = dir
	s.journal, err = openJournal(dir, boot)
	return s, err
}

// scopeOf works out what a journal leaves to be done.
func scopeOf(entries []journalEntry, boot, pids string) *scope {
	s := &scope{opening: *entries[0].Opening, inherited: map[int]clock.Time{}}
	for _, e := range entries[1:] {
		switch {
		case e.Undo != nil && (e.Undo.Lasting || e.Boot == boot):
			s.undos = append(s.undos, e.Undo)
		case e.Undo != nil:
			s.undos = append(s.undos, nil)
		case e.Group != 0 && e.Boot == boot && e.PIDSpace == pids:
			s.inherited[e.Group] = e.Started
		case e.Gone != 0:
			delete(s.inherited, e.Gone)
		case e.ResetDone:
			s.resetDone = true
		case e.Undone > 0 && e.Undone <= len(s.undos):
			s.undos[e.Undone-1] = nil
		}
	}
	return s
}

func (s *scope) filesDir() string { return filepath.Join(s.dir, "files") }

func (s *scope) environ(c Command) []string {
	own := map[string]string{}
	if s.opening.ID != "" {
		own["TWICE_FILES"] = s.filesDir()
	}
	if s.opening.Input != "" {
		own["TWICE_INPUT"] = filepath.Join(s.dir, "input", s.opening.Input)
	}
	if s.opening.Tree != "" {
		own["TWICE_TREE"] = filepath.Join(s.dir, "input", s.opening.Tree)
	}
	return shell.Environ(s.opening.Env, own, c.Env)
}

var errScopeClosed = errors.New("the trial has ended")

func (s *scope) addUndo(u Undo) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errScopeClosed
	}
	if err := s.journal.commit(journalEntry{Undo: &u}); err != nil {
		return err
	}
	s.undos = append(s.undos, &u)
	return nil
}

// track makes an armed process the scope's to end. The reset's own commands
// run even when the disk is too full to note them.
func (s *scope) track(p *shell.Process, resetting bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed && !resetting {
		return errScopeClosed
	}
	err := s.journal.note(journalEntry{Group: p.Group(), PIDSpace: pidSpace(), Started: clock.Now()})
	if err != nil && !resetting {
		return err
	}
	if s.processes == nil {
		s.processes = map[*shell.Process]bool{}
	}
	s.processes[p] = true
	return nil
}

func (s *scope) endProcess(p *shell.Process) {
	p.End()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.processes, p)
	s.journal.note(journalEntry{Gone: p.Group()}) // a replay checks each group anyway
}

// endProcesses ends all groups side by side, so that the stubborn share one wait.
func (s *scope) endProcesses() {
	s.mu.Lock()
	processes, inherited, outlets := slices.Collect(maps.Keys(s.processes)), s.inherited, s.outlets
	s.inherited, s.outlets = nil, nil
	s.mu.Unlock()

	var wg sync.WaitGroup
	for _, p := range processes {
		wg.Go(func() { s.endProcess(p) })
	}
	for group, started := range inherited {
		// A leader of another age is a stranger that was given the same id.
		age, known := processAge(group)
		leaderGone := syscall.Kill(group, 0) != nil
		sameLeader := known && (clock.Now().Sub(started)-age).Abs() < 3*time.Second
		if leaderGone || sameLeader {
			wg.Go(func() { shell.EndGroup(group, syscall.SIGTERM) })
		}
	}
	wg.Wait()
	for _, o := range outlets {
		o.close()
	}
}

// reset ends the scope's processes, and runs its reset steps and then its undo
// scripts. No failure stops it, and nothing cancels it. It notes its progress
// where it can, so that a replay repeats little.
func (s *scope) reset(log io.Writer) (c Closing) {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.endProcesses()

	run := func(command Command) Outcome {
		step, err := s.arm(command, log, log, true)
		if err != nil {
			return Outcome{Failure: err.Error(), Exit: -1}
		}
		return step.run(context.Background())
	}
	if !s.resetDone {
		for _, command := range s.opening.Reset {
			c.Outcomes = append(c.Outcomes, run(command))
		}
		s.journal.note(journalEntry{ResetDone: true})
	}
	for i, u := range slices.Backward(s.undos) {
		if u == nil {
			continue
		}
		if o := run(Command{Script: u.Script, Timeout: UndoTimeout}); o.Failure != "" {
			c.Failures = append(c.Failures, fmt.Sprintf("undoing %s: %v", u.What, o.Err()))
		}
		s.journal.note(journalEntry{Undone: i + 1})
	}
	s.endProcesses()

	if s.journal != nil {
		s.journal.close()
		if err := os.Remove(s.journal.f.Name()); err != nil && !errors.Is(err, os.ErrNotExist) {
			c.Failures = append(c.Failures, err.Error())
		}
	}
	return c
}

// remove deletes the scope's folder. The next trial tries again, and reports failure.
func (s *scope) remove() {
	s.journal.close()
	if s.dir != "" {
		os.RemoveAll(s.dir)
	}
}
