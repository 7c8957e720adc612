package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"twice/internal/base/clock"
)

// journalEntry is one line of a journal. The first line has the Opening.
type journalEntry struct {
	Boot string `json:",omitempty"` // the boot id when it was written

	Opening *Opening `json:",omitempty"`
	Undo    *Undo    `json:",omitempty"`

	Group    int        `json:",omitempty"` // a process group started
	PIDSpace string     `json:",omitempty"`
	Started  clock.Time `json:",omitempty"`
	Gone     int        `json:",omitempty"` // a process group ended

	ResetDone bool `json:",omitempty"` // the reset steps have run
	Undone    int  `json:",omitempty"` // the undo script of this number, from 1, has run
}

// journalFile appends entries. A nil one, as on a disposable host, drops them.
type journalFile struct {
	f    *os.File
	boot string
}

func openJournal(dir, boot string) (*journalFile, error) {
	f, err := os.OpenFile(filepath.Join(dir, "journal"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	// The file's name has to outlast a power cut too. Not every file system can.
	for _, name := range []string{dir, filepath.Dir(dir)} {
		if d, err := os.Open(name); err == nil {
			d.Sync()
			d.Close()
		}
	}
	return &journalFile{f, boot}, nil
}

// note appends an entry that may be lost with the machine's power.
func (j *journalFile) note(e journalEntry) error {
	if j == nil {
		return nil
	}
	e.Boot = j.boot
	line, err := json.Marshal(e)
	if err == nil {
		// The newline comes first, so that a line torn by a full disk spoils no other.
		_, err = j.f.Write(append([]byte{'\n'}, line...))
	}
	if err != nil {
		return fmt.Errorf("writing the journal: %w", err)
	}
	return nil
}

// commit appends an entry and waits for the disk.
func (j *journalFile) commit(e journalEntry) error {
	if err := j.note(e); err != nil || j == nil {
		return err
	}
	if err := j.f.Sync(); err != nil {
		return fmt.Errorf("writing the journal: %w", err)
	}
	return nil
}

func (j *journalFile) close() {
	if j != nil {
		j.f.Close()
	}
}

// readJournal returns no entries if dir has no journal with an Opening.
func readJournal(dir string) ([]journalEntry, error) {
	text, err := os.ReadFile(filepath.Join(dir, "journal"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return parseJournal(text), err
}

// parseJournal skips a torn line: its commit failed, so its change was never made.
func parseJournal(text []byte) (entries []journalEntry) {
	for line := range bytes.Lines(text) {
		var e journalEntry
		if json.Unmarshal(line, &e) == nil && (len(entries) > 0 || e.Opening != nil) {
			entries = append(entries, e)
		}
	}
	return entries
}

// trialIn returns the id of the trial whose journal is in dir, or "".
func trialIn(dir string) string {
	if entries, _ := readJournal(dir); len(entries) > 0 {
		return entries[0].Opening.ID
	}
	return ""
}
