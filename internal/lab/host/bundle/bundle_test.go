package bundle

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"twice/internal/testenv/fuzz"
)

func stream(headers ...*tar.Header) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, h := range headers {
		w.WriteHeader(h)
	}
	w.Close()
	return b.Bytes()
}

func FuzzUnpackStaysInItsFolder(f *testing.F) {
	fuzz.Add(f, stream(&tar.Header{Name: "./a/b", Mode: 0o4755}, &tar.Header{Name: "c", Typeflag: tar.TypeLink, Linkname: "a/b"}))
	fuzz.Add(f, stream(&tar.Header{Name: "../beside"}))
	fuzz.Add(f, stream(&tar.Header{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, &tar.Header{Name: "up/beside"}))
	fuzz.Add(f, stream(&tar.Header{Name: "pipe", Typeflag: tar.TypeFifo}))
	f.Fuzz(func(t *testing.T, data []byte) {
		parent := t.TempDir()
		Unpack(bytes.NewReader(data), parent+"/files")
		if entries, _ := os.ReadDir(parent); len(entries) != 1 {
			t.Errorf("beside the folder: %v", entries)
		}
		filepath.Walk(parent+"/files", func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode()&^(fs.ModeDir|fs.ModePerm) != 0 {
				t.Errorf("%s has the mode %v", path, info.Mode())
			}
			return nil
		})
	})
}

func TestCutStreamIsAnError(t *testing.T) {
	var b bytes.Buffer
	if err := Pack(&b, map[string]string{"copy": "bundle.go"}, Follow); err != nil {
		t.Fatal(err)
	}
	if _, err := Unpack(bytes.NewReader(b.Bytes()[:700]), t.TempDir()); err == nil {
		t.Error("half a file was accepted")
	}
}

func TestWhatIsPrivateStaysSo(t *testing.T) {
	dir := t.TempDir()
	data := stream(&tar.Header{Name: "keys/", Typeflag: tar.TypeDir, Mode: 0o700}, &tar.Header{Name: "keys/a", Mode: 0o600})
	if _, err := Unpack(bytes.NewReader(data), dir); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"keys", "keys/a"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode()&0o077 != 0 {
			t.Errorf("%s is open to others (%v)", name, err)
		}
	}
}
