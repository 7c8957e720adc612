package runner_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/results"
)

func TestCopiesKeepTheirModes(t *testing.T) {
	b := newBench(t, "measure.rounds = 1\ndut = { files = 'conf', ruleset = 'r.nft' }")
	b.check(os.MkdirAll(filepath.Join(b.dir, "conf/private"), 0o700))
	modes := map[string]fs.FileMode{"conf/key": 0o600, "conf/key.new": 0o400, "conf/private/script": 0o700, "more.nft": 0o600}
	for name, mode := range modes {
		b.check(os.WriteFile(filepath.Join(b.dir, name), []byte("flush ruleset\n"), mode))
	}
	b.check(os.WriteFile(filepath.Join(b.dir, "r.nft"), []byte("flush ruleset\ninclude \"more.nft\"\n"), 0o644))
	b.completes()
	b.completes() // which resumes

	modes["conf/private"], modes["../trials"] = 0o700, 0o700
	for name, want := range modes {
		info, err := os.Stat(filepath.Join(b.out(), "inputs", name))
		b.check(err)
		if got := info.Mode().Perm(); got != want {
			t.Errorf("%s has the mode %o, want %o", name, got, want)
		}
	}
}

func TestAFolderThatLostTrialsIsIncompleteUntilItIsResumed(t *testing.T) {
	b := newBench(t, "measure.rounds = 2\ndut.rules = [0, 10]")
	b.completes()
	path := filepath.Join(b.out(), "trials.jsonl")
	for _, lose := range []func(text string) error{
		func(text string) error { return os.WriteFile(path, []byte(text[strings.Index(text, "\n"):]), 0o666) },
		func(text string) error { return os.WriteFile(path, []byte(text[:len(text)-9]), 0o666) },
		func(string) error { return os.Remove(path) },
	} {
		text, err := os.ReadFile(path)
		b.check(errors.Join(err, lose(string(text))))
		s := b.summary()
		if _, err := s.Gate(50); s.Complete || err == nil || !strings.Contains(strings.Join(s.Notes, ""), "has since lost") {
			t.Errorf("complete: %v, gate: %v, notes: %q", s.Complete, err, s.Notes)
		}
		b.completes()
	}
}

func TestACaseThatFailedCanBeLeftOutOnResuming(t *testing.T) {
	b := newBench(t, "measure.rounds = 1\n[[case]]\nname = 'a'\n[[case]]\nname = 'b'\nsteps.dut.startup = { run = 'wg', needs = 'WireGuard' }")
	b.lab.Shell = failing("wg")
	if err := b.run(t.Context()); err == nil {
		t.Fatal("the case ran")
	}
	b.options.SkipUnsupported = true
	if s := b.completes(); len(s.Skipped) != 1 {
		t.Errorf("skipped %v", s.Skipped)
	}
}

func TestACaseThatCanNoLongerRunLeavesTheRunIncomplete(t *testing.T) {
	b := newBench(t, "measure.rounds = 2\ndut.rules = [0, 10]")
	b.options.SkipUnsupported = true
	ended := 0
	b.options.Progress = func(*results.Trial) { ended++ }
	b.lab.Refuse = func(c *experiment.Case) error {
		if c.Device.Rules == 10 && ended >= 2 {
			return fault.Unsupportedf("gone")
		}
		return nil
	}
	b.fails(fault.Rig, "only some of its rounds")
}

func TestCasesTimesRoundsAreLimited(t *testing.T) {
	newBench(t, "measure.rounds = 100_000\nvars.a = [1, 2, 3, 4]\nvars.b = [1, 2, 3]").fails(fault.Input, "limit of 1,000,000 trials")
}
