package results

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// A copy is open to nobody whom its original shuts out. As with cp, the umask
// may narrow it further.

// Folders within a results folder.
const (
	InputsDir = "inputs"
	TrialsDir = "trials"
)

// CopyInput stores the file at path under inputs/, with its mode. The folders
// in name take the modes of those that they stand for.
func (f *Folder) CopyInput(name, path string) error {
	original, err := os.Open(path)
	if err != nil {
		return err
	}
	defer original.Close()
	if err := f.mirrorFolder(filepath.Dir(name), filepath.Dir(path)); err != nil {
		return f.unwritable(err)
	}
	return f.write(filepath.Join(InputsDir, name), modeOf(path, 0o600), original)
}

// WriteInput is CopyInput for a file that has been read. Its path may be "".
func (f *Folder) WriteInput(name, path string, text []byte) error {
	return f.write(filepath.Join(InputsDir, name), modeOf(path, 0o666), bytes.NewReader(text))
}

func (f *Folder) mirrorFolder(name, original string) error {
	copied := filepath.Join(f.Dir, InputsDir, name)
	if name == "." || filepath.Base(name) != filepath.Base(original) {
		return os.MkdirAll(copied, 0o777)
	}
	if err := f.mirrorFolder(filepath.Dir(name), filepath.Dir(original)); err != nil {
		return err
	}
	return os.MkdirAll(copied, modeOf(original, 0o700)|0o700)
}

// Shield closes a new folder, which will quote the given files, to those who
// may not read them all. Where everyone may, it does nothing.
func (f *Folder) Shield(name string, quoted ...string) error {
	mode := fs.FileMode(0o777)
	for _, path := range quoted {
		own := modeOf(path, 0o666)
		if own&0o040 == 0 {
			mode &^= 0o070
		}
		if own&0o004 == 0 {
			mode &^= 0o007
		}
	}
	if mode == 0o777 {
		return nil
	}
	if err := os.Mkdir(filepath.Join(f.Dir, name), mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return f.unwritable(err)
	}
	return nil
}

// modeOf returns a file's permissions, or those given where there is no such file.
func modeOf(path string, absent fs.FileMode) fs.FileMode {
	info, err := os.Stat(path)
	if err != nil {
		return absent
	}
	return info.Mode().Perm()
}
