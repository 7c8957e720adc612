package initramfs

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
)

// programDir comes first in the guest's PATH, ahead of BusyBox's stand-ins.
const programDir = "/usr/local/bin/"

// leftToBusyBox are programs whose full versions need an installed system.
var leftToBusyBox = []string{"modprobe", "insmod", "rmmod", "lsmod", "modinfo", "depmod", "init", "reboot", "poweroff", "halt", "twice"}

// Words splits scripts into what could be the names of programs or modules.
func Words(scripts ...string) []string {
	words := strings.FieldsFunc(strings.Join(scripts, "\n"), func(r rune) bool {
		return !('a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("_.+/-", r))
	})
	slices.Sort(words)
	return slices.Compact(words)
}

// addShell packs BusyBox, and the controller's sh. BusyBox's own would run its
// stand-ins even where the real program is there.
func (a *archive) addShell(ctx context.Context) error {
	busybox, err := shell.Look("busybox")
	if err != nil {
		return fault.Unsupportedf("%w; install the package busybox-static", err)
	}
	list, err := exec.CommandContext(ctx, busybox, "--list").Output()
	if err != nil {
		return fmt.Errorf("%s --list: %w", busybox, err)
	}
	applets := strings.Fields(string(list))
	if !slices.Contains(applets, "modprobe") {
		return fault.Unsupportedf("%s has no modprobe; install the package busybox-static", busybox)
	}
	for _, program := range []string{"/bin/sh", busybox} {
		if err := a.addProgram(ctx, program); err != nil {
			return err
		}
	}
	for _, name := range applets {
		a.link("/bin/"+name, busybox)
	}
	a.link("/sbin/modprobe", busybox) // where the kernel looks for it
	a.link("/usr/sbin/modprobe", busybox)
	a.link("/usr/bin/env", busybox)
	return nil
}

// addNamed packs the program that a word names, if the controller has one.
func (a *archive) addNamed(ctx context.Context, word string) error {
	if strings.Contains(word, "/") && !filepath.IsAbs(word) || slices.Contains(leftToBusyBox, filepath.Base(word)) {
		return nil
	}
	path, err := shell.Look(word)
	if err != nil || !filepath.IsAbs(path) || strings.HasPrefix(path, "/proc/") {
		return nil
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	if err := a.addProgram(ctx, path); err != nil {
		return err
	}
	a.link(programDir+filepath.Base(word), path)
	return nil
}

// addProgram packs a program with its libraries or its interpreter.
func (a *archive) addProgram(ctx context.Context, path string) error {
	data, err := a.copy(path)
	if err != nil || data == nil {
		return err
	}
	if line, isScript := bytes.CutPrefix(data, []byte("#!")); isScript {
		line, _, _ = bytes.Cut(line, []byte("\n"))
		for _, word := range Words(string(line)) {
			if err := a.addNamed(ctx, word); err != nil {
				return err
			}
		}
		return nil
	}
	return a.addLibraries(ctx, path, data)
}

// addLibraries asks the loader what a program needs.
func (a *archive) addLibraries(ctx context.Context, path string, program []byte) error {
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return nil
	}
	if needed, _ := file.ImportedLibraries(); len(needed) == 0 {
		return nil
	}
	out, err := exec.CommandContext(ctx, "ldd", path).Output()
	if err != nil {
		return fmt.Errorf("asking ldd for the libraries of %s: %w", path, err)
	}
	for _, library := range parseLdd(string(out)) {
		if _, err := a.copy(library); err != nil {
			return err
		}
		if strings.HasPrefix(filepath.Base(library), "libxtables.") {
			if err := a.addExtensions(ctx, filepath.Dir(library)); err != nil {
				return err
			}
		}
	}
	return nil
}

// addExtensions packs the matches and targets that iptables loads as it runs.
func (a *archive) addExtensions(ctx context.Context, libraries string) error {
	for _, dir := range []string{libraries + "/xtables", "/usr" + libraries + "/xtables"} {
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			if _, err := a.copy(filepath.Join(dir, e.Name())); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

// parseLdd returns the paths in lines such as "libc.so.6 => /lib/libc.so.6 (0x7f00)".
func parseLdd(text string) (paths []string) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, " (0x")
		for side := range strings.SplitSeq(line, " => ") {
			if side = strings.TrimSpace(side); strings.HasPrefix(side, "/") {
				paths = append(paths, side)
			}
		}
	}
	return paths
}

// addTables packs the files of names that programs look things up in.
func (a *archive) addTables() {
	tables := []string{"/etc/ld.so.cache", "/etc/protocols", "/etc/services", "/etc/ethertypes"}
	for _, pattern := range []string{"/etc/iproute2/*", "/usr/share/iproute2/*"} {
		more, _ := filepath.Glob(pattern)
		tables = append(tables, more...)
	}
	for _, name := range tables {
		if data, err := os.ReadFile(name); err == nil {
			a.file(name, 0o644, data)
		}
	}
	const users = "root:x:0:0::/root:/bin/sh\n" +
		"nobody:x:65534:65534::/:/bin/false\n" +
		"tcpdump:x:100:65534::/:/bin/false\n"
	a.file("/etc/passwd", 0o644, []byte(users))
	a.file("/etc/group", 0o644, []byte("root:x:0:\nnogroup:x:65534:\n"))
	a.file("/etc/hosts", 0o644, []byte("127.0.0.1 localhost\n::1 localhost\n"))
}
