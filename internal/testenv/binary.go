package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// Binary returns the path of twice, built from this tree into bin/test. Go
// leaves an up-to-date binary alone, so the tests of all packages share one.
func Binary(t testing.TB) string {
	t.Helper()
	path := filepath.Join(module, "bin", "test", "twice")
	built.Do(func() {
		// Stripped, as a release is, since labs copy it to every host.
		cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", path, "./cmd/twice")
		cmd.Dir = module
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		built.output, built.err = cmd.CombinedOutput()
	})
	if built.err != nil {
		t.Fatalf("building twice: %v\n%s", built.err, built.output)
	}
	return path
}

var built struct {
	sync.Once
	output []byte
	err    error
}
