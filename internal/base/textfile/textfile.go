// Package textfile reads text as people save it: with a byte-order mark, as
// UTF-16, or with any system's line ends. Line numbers are kept.
package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"twice/internal/base/fault"
)

// Read returns the cleaned text of a file of at most limit bytes. Its errors
// blame the input.
func Read(path string, limit int64) ([]byte, error) {
	data, err := ReadRaw(path, limit)
	return Clean(data), err
}

// ReadRaw is Read without the cleaning.
func ReadRaw(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.Size() > limit {
		return nil, tooLarge(path, limit)
	}
	return ReadFrom(path, f, limit)
}

// ReadFrom is ReadRaw for a stream, such as standard input.
func ReadFrom(name string, r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, unreadable(name, err)
	}
	if int64(len(data)) > limit {
		return nil, tooLarge(name, limit)
	}
	return data, nil
}

func tooLarge(name string, limit int64) error {
	return fault.Inputf("%s: larger than the limit of %d MiB for such a file; check the name, or split it", name, limit>>20)
}

func unreadable(name string, err error) error {
	if pe, ok := errors.AsType[*fs.PathError](err); ok {
		err = pe.Err
	}
	return fault.Inputf("%s: %w; check the path", name, err)
}

// Clean returns data as text with "\n" line ends and no byte-order marks.
func Clean(data []byte) []byte {
	// The decoder replaces what it can't read, and so never fails.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return tidy(text)
}

// tidy removes what editors, and joining or cutting files, leave in text.
func tidy(text []byte) []byte {
	for _, r := range []struct{ old, new string }{{"\ufeff", ""}, {"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"}} {
		if bytes.Contains(text, []byte(r.old)) {
			text = bytes.ReplaceAll(text, []byte(r.old), []byte(r.new))
		}
	}
	return bytes.TrimSuffix(text, []byte("\ufffd")) // half a character
}

// WriteJSON writes a value for people and programs to read.
func WriteJSON(w io.Writer, v any) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}
