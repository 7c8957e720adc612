// Package testenv gives tests their prerequisites. Where one is missing the
// test is skipped with the reason, or fails under CI.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Missing skips the test for lack of what, or fails it under CI.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("missing prerequisite: %s", what)
	}
	t.Skipf("needs %s", what)
}

// Native skips the test under the emulator of 'make test-small', for a flaw that the emulator has.
func Native(t testing.TB, flaw string) {
	t.Helper()
	if emulator := os.Getenv("TWICE_TEST_EMULATOR"); emulator != "" {
		t.Skipf("%s %s", emulator, flaw)
	}
}

// Root requires root on Linux.
func Root(t testing.TB) {
	t.Helper()
	Native(t, "passes on only some of root's system calls")
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		Missing(t, "root on Linux")
	}
}

// Tool requires a program, and returns its path.
func Tool(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, "the program "+name)
	return ""
}

// Module returns the folder that holds go.mod.
func Module() string { return module }

// Found before any test changes the working folder.
var module = func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

// Corpus requires the corpus of other tools' real files, which is no part of
// the project, and returns a path inside it. TWICE_CORPUS names its folder.
func Corpus(t testing.TB, elem ...string) string {
	t.Helper()
	dir := os.Getenv("TWICE_CORPUS")
	if dir == "" {
		dir = filepath.Join(module, "..", "shared", "corpus")
	}
	if _, err := os.Stat(dir); err != nil {
		Missing(t, "the corpus; set TWICE_CORPUS to its folder")
	}
	return filepath.Join(append([]string{dir}, elem...)...)
}
