// Package textfile reads text as people save it: with a byte-order mark, as
// UTF-16, or with any system's line ends. Line numbers are kept.
package textfile

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"unicode/utf16"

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
	return readAll(path, f, limit)
}

// ReadFrom is Read for a stream, such as standard input.
func ReadFrom(name string, r io.Reader, limit int64) ([]byte, error) {
	data, err := readAll(name, r, limit)
	return Clean(data), err
}

func readAll(name string, r io.Reader, limit int64) ([]byte, error) {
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

// Clean returns data as UTF-8 with "\n" line ends and no byte-order mark.
func Clean(data []byte) []byte {
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		data = fromUTF16(data[2:], binary.LittleEndian)
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		data = fromUTF16(data[2:], binary.BigEndian)
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if bytes.IndexByte(data, '\r') < 0 {
		return data
	}
	for _, end := range []string{"\r\r\n", "\r\n", "\r"} {
		data = bytes.ReplaceAll(data, []byte(end), []byte("\n"))
	}
	return data
}

func fromUTF16(data []byte, order binary.ByteOrder) []byte {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}

// WriteJSON writes a value for people and programs to read.
func WriteJSON(w io.Writer, v any) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}
