// Package cfg reads Conductor's test and player files, in the dialects of 2015
// and 2025 and any mix of them. It opens no connection and looks up no name.
package cfg

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/command/conductor/wire"
)

// Limits of a test.
const (
	MaxTrials  = 1_000_000
	maxPlayers = 1024
)

// Test is a test file with its players.
type Test struct {
	Path         string
	Trials       int
	Format       string // "text", "json" or ""
	Output       string
	MaxMessageMB int // 0 where the file is silent
	Players      []*Player
	Warnings     []string
}

// Options say how much of a test is needed.
type Options struct {
	Only []string // names of players; none means all
	SSH  bool     // no conductor address and no ports
}

// Load reads a test file and its player files. The error lists all that is
// wrong with them.
func Load(path string, opt Options) (*Test, error) {
	n := &notes{}
	f := load(path, n)
	if f == nil {
		return nil, n.err()
	}
	t := f.test()
	needed := neededToConduct
	if opt.SSH {
		needed = neededForSSH
	}
	for _, m := range f.members(opt.Only) {
		if pf := f.playerFile(m); pf != nil {
			p := pf.player(needed)
			p.Name, p.File = m.key, m.value
			t.Players = append(t.Players, p)
		}
	}
	if err := n.err(); err != nil {
		return nil, err
	}
	t.Warnings = n.warnings
	return t, nil
}

func (n *notes) err() error {
	switch len(n.errors) {
	case 0:
		return nil
	case 1:
		return fault.Inputf("%s", n.errors[0])
	}
	return fault.Inputf("%d errors:\n  %s", len(n.errors), strings.Join(n.errors, "\n  "))
}

func load(path string, n *notes) *ini {
	text, err := textfile.Read(path, maxFile)
	if err != nil {
		note(&n.errors, "%v", err)
		return nil
	}
	f := parseINI(path, string(text), n)
	f.checkSections()
	return f
}

func (f *ini) test() *Test {
	s := f.byName["test"]
	f.checkKeys(s, "trials", "format", "output", "max_message_size")
	t := &Test{
		Path:         f.path,
		Trials:       max(1, f.number(s, "trials", MaxTrials)),
		MaxMessageMB: f.number(s, "max_message_size", wire.MaxLimitMB),
	}
	if e := f.lookup(s, "format"); e != nil {
		t.Format = strings.ToLower(f.word(s, e, bareComment))
		if t.Format != "text" && t.Format != "json" {
			f.errorf(e.line, "format is %.40q; write text or json", t.Format)
		}
	}
	if e := f.lookup(s, "output"); e != nil {
		t.Output = f.word(s, e, nameComment)
	}
	return t
}

// members returns the chosen players' names and files, in the file's order.
func (f *ini) members(only []string) []entry {
	var all []entry
	var names []string
	for _, s := range f.sections {
		if s != f.byName["clients"] && s != f.byName["workers"] {
			continue
		}
		for _, e := range s.entries {
			if len(all) == maxPlayers {
				f.errorf(e.line, "more than the limit of %d players; split the test", maxPlayers)
				return nil
			}
			if slices.Contains(names, e.key) {
				f.errorf(e.line, "duplicate key %s in [Clients] and [Workers]; give each player a name of its own", e.key)
			}
			all = append(all, entry{e.key, f.word(s, e, nameComment), e.line})
			names = append(names, e.key)
		}
	}
	switch {
	case len(all) == 0 && (f.byName["master"] != nil || f.byName["coordinator"] != nil):
		f.errorf(0, "this is a player file; give the test file that lists it under [Workers] or [Clients]")
	case len(all) == 0:
		f.errorf(0, "no players; list their files under [Workers] or [Clients], like 'dut: dut.cfg'")
	case len(only) > 0:
		chosen := map[string]bool{}
		for _, name := range only {
			chosen[strings.ToLower(name)] = true
			if !slices.Contains(names, strings.ToLower(name)) {
				f.errorf(0, "no player is called %q; choose from %s", name, strings.Join(names, ", "))
			}
		}
		return slices.DeleteFunc(all, func(e entry) bool { return !chosen[e.key] })
	}
	return all
}

// playerFile looks in the working folder first, which is all that Conductor does.
func (f *ini) playerFile(m entry) *ini {
	if m.value == "" {
		f.errorf(m.line, "%s names no file; write '%s: FILE'", m.key, m.key)
		return nil
	}
	beside := m.value
	if !filepath.IsAbs(beside) {
		beside = filepath.Join(filepath.Dir(f.path), beside)
	}
	here, errHere := os.Stat(m.value)
	there, errThere := os.Stat(beside)
	switch {
	case errHere == nil:
		if errThere == nil && !os.SameFile(here, there) {
			f.warnf(m.line, "using %s of the working folder, as Conductor would, and not %s", m.value, beside)
		}
		return load(m.value, f.notes)
	case errors.Is(errThere, fs.ErrNotExist):
		f.errorf(m.line, "missing file %s; put it beside the test file or in the working folder", m.value)
		return nil
	}
	return load(beside, f.notes)
}
