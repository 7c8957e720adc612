package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// home is the folder of one role in one network namespace. The agent that
// holds its lock has the role.
type home struct {
	dir  string
	lock *os.File
}

// stateFolder returns the user's private folder for journals. It is under
// /var/tmp because that outlasts a reboot.
func stateFolder() (string, error) {
	dir := os.Getenv("TWICE_STATE")
	if dir == "" {
		dir = fmt.Sprintf("/var/tmp/twice-%d", os.Geteuid())
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("making the journal's folder (TWICE_STATE on the host names another): %w", err)
	}
	// Scripts in it get run, so no one else may have written them.
	info, err := os.Lstat(dir)
	if err != nil {
		return "", err
	}
	if !info.IsDir() || info.Mode()&0o022 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return "", fmt.Errorf("%s is not a folder that only this user can write; remove it", dir)
	}
	return dir, nil
}

// lockHome returns the role's home, or else who holds it.
func lockHome(c Claim) (_ *home, holder string, err error) {
	state, err := stateFolder()
	if err != nil {
		return nil, "", err
	}
	h := &home{dir: filepath.Join(state, "role-"+url.QueryEscape(c.Role)+networkSuffix())}
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return nil, "", err
	}
	switch err := h.tryLock(); {
	case errors.Is(err, unix.EWOULDBLOCK):
		name, _ := os.ReadFile(filepath.Join(h.dir, "lock"))
		return nil, cmp.Or(string(bytes.TrimSpace(name)), "another controller"), nil
	case err != nil:
		return nil, "", err
	}
	h.lock.Truncate(0)
	h.lock.WriteString(c.Controller) // only a courtesy to the next in line
	if c.Resume != "" {
		h.adopt(state, c.Resume)
	}
	return h, "", nil
}

// adopt fetches a trial from another home: a restarted container has the same
// disk, but a new network namespace.
func (h *home) adopt(state, trial string) {
	homes, _ := os.ReadDir(state)
	for _, other := range homes {
		dir := (&home{dir: filepath.Join(state, other.Name())}).trialDir()
		if trialIn(dir) == trial {
			os.Rename(dir, h.trialDir()) // failing that, the controller opens the trial again
		}
	}
}

func (h *home) tryLock() error {
	f, err := os.OpenFile(filepath.Join(h.dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		f.Close()
		return err
	}
	h.lock = f
	return nil
}

func (h *home) unlock() { h.lock.Close() }

func (h *home) trialDir() string   { return filepath.Join(h.dir, "trial") }
func (h *home) sessionDir() string { return filepath.Join(h.dir, "session") }
func (h *home) reportFile() string { return filepath.Join(h.dir, "report") }

// resetReport tells the next controller what was reset in its absence.
type resetReport struct {
	Trial string
	Notes []string
}

// A report is advice, and must never hold up a reset: its errors are dropped.
func (h *home) takeReport() (r resetReport) {
	text, _ := os.ReadFile(h.reportFile())
	json.Unmarshal(text, &r)
	os.Remove(h.reportFile())
	return r
}

func (h *home) addReport(trial string, notes []string) {
	if len(notes) == 0 {
		return
	}
	r := h.takeReport()
	r.Notes = append(r.Notes, notes...)
	if trial != "" {
		r.Trial = trial
	}
	text, _ := json.Marshal(r)
	os.WriteFile(h.reportFile(), text, 0o600)
}
