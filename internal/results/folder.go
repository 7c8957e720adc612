package results

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
)

const (
	manifestFile = "manifest.json"
	trialsFile   = "trials.jsonl"
	maxManifest  = 256 << 20
	maxLine      = 64 << 20
)

// Folder is a results folder.
type Folder struct {
	Dir      string
	Manifest Manifest
	trials   *os.File // nil unless open for writing
	samples  int      // in that file
}

// NewDir makes a new, empty folder under results/, named for the time and title.
func NewDir(title string, now time.Time) (string, error) {
	if err := os.MkdirAll("results", 0o777); err != nil {
		return "", fmt.Errorf("%w; choose another folder for the results", err)
	}
	base := filepath.Join("results", strings.TrimSuffix(now.Format("2006-01-02-150405-")+Slug(title), "-"))
	for n, dir := 2, base; ; n, dir = n+1, fmt.Sprintf("%s-%d", base, n) {
		if err := os.Mkdir(dir, 0o777); !errors.Is(err, fs.ErrExist) {
			return dir, err
		}
	}
}

// Slug turns any text into a short, harmless part of a file name.
func Slug(text string) string {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
	slug := strings.Join(words, "-")
	return strings.TrimSuffix(slug[:min(len(slug), 40)], "-")
}

// CheckFree refuses a folder that holds anything.
func CheckFree(dir string) error {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return fault.Inputf("%s: not empty, and results are never overwritten; name a new folder", dir)
	}
	return nil
}

// Create starts a results folder in dir, which must be absent or empty.
func Create(dir string, m Manifest) (*Folder, error) {
	if err := CheckFree(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, fault.Inputf("%w; choose another folder for the results", err)
	}
	m.Format = Format
	f := &Folder{Dir: dir, Manifest: m}
	if err := f.openTrials(os.O_EXCL); err != nil {
		return nil, err
	}
	if err := f.SaveManifest(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Is reports whether dir looks like a results folder.
func Is(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, manifestFile))
	return err == nil
}

// Open opens a results folder for reading.
func Open(dir string) (*Folder, error) {
	if !Is(dir) {
		return nil, fault.Inputf("%s: no results folder, as it has no %s; name a folder that 'twice run' or 'twice import' wrote", dir, manifestFile)
	}
	path := filepath.Join(dir, manifestFile)
	data, err := textfile.Read(path, maxManifest)
	if err != nil {
		return nil, err
	}
	f := &Folder{Dir: dir}
	err = json.Unmarshal(data, &f.Manifest)
	switch format := f.Manifest.Format; {
	case format > Format:
		return nil, fault.Inputf("%s: format %d is newer than this Twice reads (%d); upgrade Twice", path, format, Format)
	case err != nil:
		return nil, fault.Inputf("%s: damaged (%w); restore it from a copy", path, err)
	case format < 1:
		return nil, fault.Inputf("%s: no format number, so Twice did not write it; name a results folder", path)
	}
	if m := &f.Manifest; m.SharedCore == nil && m.Lab != "" { // the first release said so only in a note
		m.SharedCore = new(strings.Contains(strings.Join(m.Notes, "\n"), "(shared-core)"))
	}
	return f, nil
}

// Reopen opens a results folder to add trials. It cuts off a last line that a
// crash left unfinished.
func Reopen(dir string) (*Folder, error) {
	f, err := Open(dir)
	if err != nil {
		return nil, err
	}
	if err := f.openTrials(0); err != nil {
		return nil, err
	}
	whole, unended, err := f.scan(func(t *Trial) error {
		f.count(t)
		return nil
	})
	if err == nil && unended {
		_, err = f.trials.WriteString("\n")
	} else if err == nil {
		err = f.trials.Truncate(whole)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Folder) openTrials(flags int) error {
	file, err := os.OpenFile(filepath.Join(f.Dir, trialsFile), flags|os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		file.Close()
		return fault.Inputf("%s: another run is writing to it; wait for that run, or end it", f.Dir)
	}
	f.trials = file
	return nil
}

// SaveManifest replaces the stored manifest with f.Manifest.
func (f *Folder) SaveManifest() error {
	if f.Manifest.Complete && f.trials != nil {
		f.Manifest.Samples = f.samples
	}
	var data bytes.Buffer
	if err := textfile.WriteJSON(&data, f.Manifest); err != nil {
		return err
	}
	if data.Len() > maxManifest {
		return fault.Inputf("%s: the cases need more than the limit of %d MiB in %s; use fewer cases, or shorter values", f.Dir, maxManifest>>20, manifestFile)
	}
	return f.WriteFile(manifestFile, data.Bytes())
}

func (f *Folder) count(t *Trial) {
	if t.sampled() {
		f.samples++
	}
}

// WriteJSON is WriteFile for a value.
func (f *Folder) WriteJSON(name string, v any) error {
	var data bytes.Buffer
	if err := textfile.WriteJSON(&data, v); err != nil {
		return err
	}
	return f.WriteFile(name, data.Bytes())
}

// WriteFile stores a file in the folder, whole or not at all.
func (f *Folder) WriteFile(name string, data []byte) error {
	return f.write(name, 0o666, bytes.NewReader(data))
}

func (f *Folder) write(name string, mode fs.FileMode, content io.Reader) error {
	path := filepath.Join(f.Dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return f.unwritable(err)
	}
	// The draft's name is new, so it has this mode from its first byte, and is no other input's.
	draft := filepath.Join(filepath.Dir(path), "."+rand.Text()+".new")
	tmp, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return f.unwritable(err)
	}
	_, err = io.Copy(tmp, content)
	if err = errors.Join(err, tmp.Sync(), tmp.Close()); err == nil {
		err = os.Rename(tmp.Name(), path)
	}
	if err != nil {
		os.Remove(tmp.Name())
		return f.unwritable(err)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (f *Folder) unwritable(err error) error {
	return fmt.Errorf("can't write results to %s: %w; finished trials are kept, so make room and use --resume", f.Dir, err)
}

// Append adds trials and syncs them to disk.
func (f *Folder) Append(trials ...*Trial) error {
	var lines bytes.Buffer
	enc := json.NewEncoder(&lines)
	enc.SetEscapeHTML(false)
	for _, t := range trials {
		if err := enc.Encode(t); err != nil {
			return fmt.Errorf("case %q, round %d: %w", t.Case, t.Round, err)
		}
	}
	if _, err := f.trials.Write(lines.Bytes()); err != nil {
		return f.unwritable(err)
	}
	if err := f.trials.Sync(); err != nil {
		return f.unwritable(err)
	}
	for _, t := range trials {
		f.count(t)
	}
	return nil
}

// Each calls fn with every stored trial, in order, holding one at a time.
// fn may keep the trial.
func (f *Folder) Each(fn func(*Trial) error) error {
	_, _, err := f.scan(fn)
	return err
}

// scan returns the length of the whole lines, and whether a complete trial
// without a line end follows them.
func (f *Folder) scan(fn func(*Trial) error) (whole int64, unended bool, err error) {
	path := filepath.Join(f.Dir, trialsFile)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) { // Audit tells of the loss
		return 0, false, nil
	}
	if err != nil {
		return 0, false, fault.Inputf("%w; restore it from a copy", err)
	}
	defer file.Close()
	return scanTrials(path, file, fn)
}

func scanTrials(path string, r io.Reader, fn func(*Trial) error) (whole int64, unended bool, err error) {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		advance, line, err := bufio.ScanLines(data, atEOF)
		unended = advance > 0 && data[advance-1] != '\n'
		if !unended {
			whole += int64(advance)
		}
		return advance, line, err
	})
	n, tail := 0, false
	for lines.Scan() {
		n++
		line := bytes.TrimSpace(textfile.Clean(lines.Bytes()))
		if len(line) == 0 {
			continue
		}
		t := new(Trial)
		if err := json.Unmarshal(line, t); err != nil {
			if unended && (line[0] == '{' || line[0] == 0) {
				break // the writer died in mid-line
			}
			return 0, false, fault.Inputf("%s:%d: damaged (%w); restore or remove that line", path, n, err)
		}
		tail = unended
		if err := fn(t); err != nil {
			return 0, false, fmt.Errorf("%s:%d: %w", path, n, err)
		}
	}
	if err := lines.Err(); err != nil {
		return 0, false, fault.Inputf("%s:%d: %w; restore or remove that line", path, n+1, err)
	}
	return whole, tail, nil
}

// Close ends writing.
func (f *Folder) Close() error {
	if f.trials == nil {
		return nil
	}
	return f.trials.Close()
}
