package rpc

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"twice/internal/base/fault"
)

// A request's body is one message frame and then raw bytes. A reply's body is
// any number of data frames and then a message or an error. A frame is its
// kind, its length in four bytes, and its payload.
const (
	kindData    = 'd'
	kindMessage = 'm'
	kindError   = 'e'
)

func appendFrame(b []byte, kind byte, payload []byte) []byte {
	b = binary.BigEndian.AppendUint32(append(b, kind), uint32(len(payload)))
	return append(b, payload...)
}

func encodeFrame(kind byte, v any) ([]byte, error) {
	payload, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	if len(payload) > MaxMessage {
		return nil, tooLarge(int64(len(payload)))
	}
	return appendFrame(nil, kind, payload), nil
}

// readFrame replaces buf's contents with the payload. The buffer grows with
// what arrives, not with what the header promises.
func readFrame(r io.Reader, buf *bytes.Buffer) (kind byte, err error) {
	var head [5]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, err
	}
	size := binary.BigEndian.Uint32(head[1:])
	if size > MaxMessage {
		return 0, tooLarge(int64(size))
	}
	buf.Reset()
	_, err = io.CopyN(buf, r, int64(size))
	return head[0], err
}

func tooLarge(size int64) error {
	return fmt.Errorf("a message of %d bytes is over the limit of %d MiB", size, MaxMessage>>20)
}

// wireError is a handler's error on its way to the caller.
type wireError struct {
	Text        string
	Blame       fault.Blame
	Unsupported bool
}

func toWire(err error) wireError {
	return wireError{err.Error(), fault.Of(err), errors.Is(err, errors.ErrUnsupported)}
}

func (w wireError) err() error {
	err := errors.New(w.Text)
	if w.Unsupported {
		err = fault.Unsupportedf("%w", err)
	}
	if w.Blame == fault.Input || w.Blame == fault.Device || w.Blame == fault.Gate {
		err = fault.As(w.Blame, err)
	}
	return err
}
