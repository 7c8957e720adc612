package initramfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"twice/internal/base/fault"
)

// Cache is a folder for what is slow to unpack. Entries are named by checksum,
// so any of them may be deleted between runs.
type Cache string

// DefaultCache returns $TWICE_CACHE, or a folder in the user's cache.
func DefaultCache() (Cache, error) {
	if dir := os.Getenv("TWICE_CACHE"); dir != "" {
		return Cache(dir), nil
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fault.Inputf("there is no folder for unpacked kernels (%w); name one in TWICE_CACHE", err)
	}
	return Cache(filepath.Join(dir, "twice", "guests")), nil
}

// unusedFor is how long the cache keeps an entry that nothing asks for.
const unusedFor = 30 * 24 * time.Hour

// entry returns the path of a file or folder in the cache. If there is none, fill
// makes it under another name, so that no run ever sees half of one.
func (c Cache) entry(kind string, sum []byte, fill func(path string) error) (string, error) {
	shelf := filepath.Join(string(c), kind)
	final := filepath.Join(shelf, fmt.Sprintf("%x", sum[:16]))
	if info, err := os.Stat(final); err == nil {
		if time.Since(info.ModTime()) > time.Hour {
			os.Chtimes(final, time.Time{}, time.Now()) // a cache that is read-only serves all the same
		}
		return final, nil
	}
	if err := os.MkdirAll(shelf, 0o700); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(shelf, "part-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	made := filepath.Join(work, "entry")
	if err := fill(made); err != nil {
		return "", err
	}
	if err := os.Rename(made, final); err != nil && !errors.Is(err, fs.ErrExist) { // another run was quicker
		return "", err
	}
	return final, nil
}

// Prune removes the entries that have long been unused, as far as it can.
func (c Cache) Prune() {
	for _, pattern := range []string{"packages/*", "modules/*"} {
		names, _ := fs.Glob(os.DirFS(string(c)), pattern)
		for _, name := range names {
			if !isEntry(path.Base(name)) {
				continue
			}
			name = filepath.Join(string(c), name)
			if info, err := os.Lstat(name); err == nil && time.Since(info.ModTime()) > unusedFor {
				os.RemoveAll(name)
			}
		}
	}
}

// isEntry reports whether a name is one that the cache gives, to a whole entry or to half of one.
func isEntry(name string) bool {
	if strings.HasPrefix(name, "part-") {
		return true
	}
	if len(name) != 32 {
		return false
	}
	_, err := strconv.ParseUint(name[:16], 16, 64)
	return err == nil
}
