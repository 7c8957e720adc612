package initramfs

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/cavaliergopher/cpio"

	"twice/internal/base/fault"
)

// maxArchive is what the x86 boot protocol can load with room to spare.
const maxArchive = 1500 << 20

// Contents says what a guest gets beside a shell and the usual modules.
type Contents struct {
	// Agent is the path of Twice, which becomes the first process.
	Agent string
	// Words are packed where they name a program of the controller or a module.
	Words []string
	// AllNICs adds the drivers of all Ethernet cards.
	AllNICs bool
	// Files has more files by their paths in the guest. They win over any other.
	Files map[string][]byte
}

// The kernel gives init the words of its command line that it doesn't know.
// This script drops them. It mounts /proc for the libraries that read it as
// the agent starts.
const initScript = `#!/bin/sh
export PATH=/usr/local/bin:/bin HOME=/root TWICE_GUEST=1
mount -t proc proc /proc
exec /usr/local/bin/twice agent --disposable --guest
`

// Write writes an initramfs for the kernel. It is not compressed, since an
// emulated guest would take longer to unpack it than to boot.
func (k *Kernel) Write(ctx context.Context, w io.Writer, c Contents) error {
	buffered := bufio.NewWriterSize(w, 256<<10)
	a := &archive{w: cpio.NewWriter(buffered), has: map[string]bool{"/": true}}
	for _, name := range slices.Sorted(maps.Keys(c.Files)) {
		a.file(name, 0o755, c.Files[name])
	}
	for _, dir := range []string{"/dev", "/proc", "/sys", "/tmp", "/run", "/root", "/var/tmp"} {
		a.dir(dir)
	}
	a.link("/var/run", "/run")
	a.file("/init", 0o755, []byte(initScript))
	if c.Agent != "" {
		agent, err := os.ReadFile(c.Agent)
		if err != nil {
			return err
		}
		a.file(programDir+"twice", 0o755, agent)
		if err := a.addLibraries(ctx, c.Agent, agent); err != nil {
			return err
		}
	}
	for _, word := range c.Words {
		if err := a.addNamed(ctx, word); err != nil {
			return err
		}
	}
	if err := a.addShell(ctx); err != nil {
		return err
	}
	a.addTables()
	if err := a.addModules(ctx, k, k.wanted(c.Words, c.AllNICs)); err != nil {
		return err
	}
	return cmp.Or(a.err, a.w.Close(), buffered.Flush())
}

// archive writes each path once, after its folders, and keeps its first error.
type archive struct {
	w    *cpio.Writer
	has  map[string]bool
	size int
	err  error
}

func (a *archive) add(name string, mode cpio.FileMode, data []byte) {
	name = path.Clean("/" + name)
	if a.has[name] {
		return
	}
	a.has[name] = true
	a.dir(path.Dir(name))
	a.size += len(data)
	if a.size > maxArchive && a.err == nil {
		a.err = fault.Inputf("the guest's programs and modules come to more than %d MB; "+
			"strip the modules, with 'make INSTALL_MOD_STRIP=1 modules_install'", maxArchive>>20)
	}
	if a.err == nil {
		a.err = a.w.WriteHeader(&cpio.Header{Name: name[1:], Mode: mode, Size: int64(len(data)), Links: 1})
	}
	if a.err == nil {
		_, a.err = a.w.Write(data)
	}
}

func (a *archive) dir(name string)          { a.add(name, cpio.TypeDir|0o755, nil) }
func (a *archive) link(name, target string) { a.add(name, cpio.TypeSymlink|0o777, []byte(target)) }

func (a *archive) file(name string, mode cpio.FileMode, data []byte) {
	a.add(name, cpio.TypeReg|mode, data)
}

// copy packs a file of the controller under its own path, and its content only
// once however many links lead to it. It returns the content if that was new.
func (a *archive) copy(name string) (data []byte, err error) {
	target, err := filepath.EvalSymlinks(name)
	if err == nil && !a.has[target] {
		if data, err = os.ReadFile(target); err == nil {
			a.file(target, 0o755, data)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("packing a file for the guest: %w", err)
	}
	a.link(name, target)
	return data, nil
}
