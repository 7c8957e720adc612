package results

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"twice/internal/base/fault"
	"twice/internal/testenv/fuzz"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rounds(t *testing.T, dir string) (n int) {
	t.Helper()
	f, err := Open(dir)
	check(t, err)
	check(t, f.Each(func(*Trial) error { n++; return nil }))
	return n
}

func twoTrials(t *testing.T) (dir string, lines []byte) {
	dir = t.TempDir()
	f, err := Create(dir, Manifest{})
	check(t, err)
	check(t, f.Append(&Trial{Case: "a", Round: 1}, &Trial{Case: "a", Round: 2}))
	check(t, f.Close())
	lines, err = os.ReadFile(filepath.Join(dir, trialsFile))
	check(t, err)
	return dir, lines
}

func TestCrashAtAnyByteKeepsTheFinishedTrials(t *testing.T) {
	dir, lines := twoTrials(t)
	for cut := range len(lines) + 1 {
		check(t, os.WriteFile(filepath.Join(dir, trialsFile), lines[:cut], 0o666))
		want := bytes.Count(lines[:cut], []byte("}"))
		if got := rounds(t, dir); got != want {
			t.Fatalf("cut at %d: read %d trials, want %d", cut, got, want)
		}
		f, err := Reopen(dir)
		check(t, err)
		check(t, f.Append(&Trial{Case: "a", Round: 3}))
		check(t, f.Close())
		if got := rounds(t, dir); got != want+1 {
			t.Fatalf("cut at %d: read %d trials after resuming, want %d", cut, got, want+1)
		}
	}
}

func TestDamageNamesTheLine(t *testing.T) {
	dir, lines := twoTrials(t)
	check(t, os.WriteFile(filepath.Join(dir, trialsFile), append(lines, "<<<<<<< HEAD\n"...), 0o666))
	if _, err := Reopen(dir); fault.Of(err) != fault.Input || !strings.Contains(err.Error(), "trials.jsonl:3") {
		t.Errorf("got %v", err)
	}
}

func TestNothingIsOverwritten(t *testing.T) {
	dir, _ := twoTrials(t)
	if _, err := Create(dir, Manifest{}); fault.Of(err) != fault.Input || rounds(t, dir) != 2 {
		t.Errorf("creating again gave %v", err)
	}
	first, err := Reopen(dir)
	check(t, err)
	defer first.Close()
	if _, err := Reopen(dir); err == nil || !strings.Contains(err.Error(), "another run") {
		t.Errorf("a second writer got %v", err)
	}
	t.Chdir(t.TempDir())
	now := time.Now()
	a, _ := NewDir("../<Same>", now)
	b, _ := NewDir("../<Same>", now)
	if a == b || filepath.Dir(a) != "results" || !strings.HasSuffix(a, "-same") {
		t.Errorf("new folders %q and %q", a, b)
	}
}

func TestNewerFormatAsksForAnUpgrade(t *testing.T) {
	dir, _ := twoTrials(t)
	check(t, os.WriteFile(filepath.Join(dir, manifestFile), []byte(`{"format": 2, "cases": "elsewhere"}`), 0o666))
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}

func FuzzTrials(f *testing.F) {
	fuzz.Add(f, []byte("{\"case\":\"a\",\"round\":1}\r\n\n{\"case\":"))
	f.Fuzz(func(t *testing.T, data []byte) {
		whole, _, err := scanTrials("t", bytes.NewReader(data), func(*Trial) error { return nil })
		if err == nil && int(whole) != bytes.LastIndexByte(data, '\n')+1 {
			t.Errorf("the whole lines of %q end at %d", data, whole)
		}
	})
}

func TestTheTextOfAPrivateFileStaysPrivate(t *testing.T) {
	f, original := Folder{Dir: t.TempDir()}, filepath.Join(t.TempDir(), "lab.toml")
	check(t, os.WriteFile(original, nil, 0o600))
	check(t, f.WriteInput("lab.toml", original, []byte("text")))
	info, err := os.Stat(filepath.Join(f.Dir, InputsDir, "lab.toml"))
	if check(t, err); info.Mode() != 0o600 {
		t.Errorf("the mode is %v", info.Mode())
	}
}
