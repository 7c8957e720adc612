// Package kernels finds the Debian kernel packages that tests boot.
// .ci/kernels downloads them.
package kernels

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"twice/internal/testenv"
)

// The two series.
const (
	Old = "6.1"
	New = "6.12"
)

// Package requires a cloud kernel's package of a series, and returns its path.
// TWICE_TEST_KERNELS names the folder.
func Package(t testing.TB, series string) string {
	t.Helper()
	return find(t, "linux-image-"+series+".*-cloud-amd64*.deb", "cloud")
}

// Generic is Package for the larger kernel that has the drivers of real cards.
func Generic(t testing.TB, series string) string {
	t.Helper()
	return find(t, "linux-image-"+series+".*[0-9]-amd64*.deb", "generic")
}

func find(t testing.TB, pattern, flavour string) string {
	t.Helper()
	dir := os.Getenv("TWICE_TEST_KERNELS")
	if dir == "" {
		cache, _ := os.UserCacheDir()
		dir = filepath.Join(cache, "twice", "test-kernels")
	}
	names, _ := fs.Glob(os.DirFS(dir), pattern)
	if len(names) == 0 {
		testenv.Missing(t, "Debian's "+pattern+" in "+dir+"; run .ci/kernels "+flavour)
	}
	path, err := filepath.Abs(filepath.Join(dir, names[len(names)-1]))
	if err != nil {
		t.Fatal(err)
	}
	return path
}
