package textfile

import (
	"bytes"
	"strings"
	"testing"

	"twice/internal/base/fault"
	"twice/internal/testenv/fuzz"
)

func TestClean(t *testing.T) {
	for name, saved := range map[string]string{
		"unix": "é\n\nb\n", "windows": "\ufeffé\r\n\r\nb\r\n", "old mac": "é\r\rb\r",
		"utf-16le": "\xff\xfe\xe9\x00\r\x00\n\x00\n\x00b\x00\n\x00", "utf-16be": "\xfe\xff\x00\xe9\x00\n\x00\n\x00b\x00\n",
		"joined": "\ufeffé\n\ufeff\nb\n", "cut utf-16": "\xff\xfe\xe9\x00\n\x00\n\x00b\x00\n\x00c",
	} {
		if got := string(Clean([]byte(saved))); got != "é\n\nb\n" {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestCleanKeepsBytesOfOtherEncodings(t *testing.T) {
	for _, saved := range []string{"", "1", "# caf\xe9\n1\n", "caf\xe9"} {
		if got := string(Clean([]byte(saved))); got != saved {
			t.Errorf("%q became %q", saved, got)
		}
	}
}

func TestEndlessFileIsRefused(t *testing.T) {
	_, err := Read("/dev/zero", 1<<20)
	if fault.Of(err) != fault.Input || !strings.Contains(err.Error(), "limit of 1 MiB") {
		t.Errorf("got %v", err)
	}
}

func FuzzClean(f *testing.F) {
	fuzz.Add(f, []byte("\xff\xfea\x00\r"))
	fuzz.Add(f, []byte("a\r\r\nb"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got := Clean(data); bytes.ContainsRune(got, '\r') {
			t.Errorf("%q became %q", data, got)
		}
	})
}
