// Package wire is version 1 of Conductor's protocol: JSON messages over TCP,
// each after its length in four big-endian bytes.
//
// Twice adds a session, through fields that Conductor ignores. A conductor
// offers one in a phase. A player that accepts says so in its answer, and from
// then on that connection carries every message, results included. Each end
// then notices at once when the other dies, and a phase can be stopped.
package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"twice/internal/base/clock"
)

const version = 1

// Limits. Conductor's megabyte is 2^20 bytes.
const (
	DefaultLimitMB = 10
	MaxLimitMB     = 1024
	DefaultTimeout = 30 // seconds
	MaxTimeout     = 10_000_000
)

// Message types. Clock, Stop and Bye occur only in a session.
const (
	TypePhase  = "phase"
	TypeRun    = "run"
	TypeResult = "result"
	TypeConfig = "config"
	TypeClock  = "clock" // the answer holds a reading of the player's clock
	TypeStop   = "stop"  // end the running step and skip the rest of its phase
	TypeBye    = "bye"   // the conductor is done; without it the player resets
)

// PhaseName is one of Phases.
type PhaseName string

// The phases of a trial.
const (
	Startup PhaseName = "startup"
	Run     PhaseName = "run"
	Collect PhaseName = "collect"
	Reset   PhaseName = "reset"
)

// Phases are in the order in which they run.
var Phases = []PhaseName{Startup, Run, Collect, Reset}

// Step is one command for sh.
type Step struct {
	Command string  `json:"command"`
	Spawn   bool    `json:"spawn"`
	Timeout float64 `json:"timeout"` // seconds
	// Planned marks an explicit timeoutN: reaching it is no failure.
	Planned bool `json:"planned,omitempty"`
}

// Limit returns the step's time limit.
func (s Step) Limit() time.Duration {
	if s.Timeout <= 0 {
		return DefaultTimeout * time.Second
	}
	return time.Duration(min(s.Timeout, MaxTimeout) * float64(time.Second))
}

// Phase is the data of a phase message.
type Phase struct {
	ResultHost string   `json:"resulthost"`
	ResultPort int      `json:"resultport"`
	Steps      []Step   `json:"steps"`
	Session    *Session `json:"session,omitempty"`
}

// Session is what a player in a session needs beyond the steps.
type Session struct {
	Phase PhaseName `json:"phase"`
	// Reset is what to run if the conductor vanishes once this phase has begun.
	Reset []Step `json:"reset,omitempty"`
	// Limit is the largest message that the conductor reads, in bytes.
	Limit int `json:"limit"`
}

// Start is the data of a run message.
type Start struct {
	At clock.Time `json:"at,omitempty"` // by the player's clock; 0 is at once
}

// Message is a message whose data is not yet decoded.
type Message struct {
	Version int             `json:"version"`
	Type    string          `json:"type"`
	Data    json.RawMessage `json:"data"`
}

// Encode returns a message as it is sent. Nil data is an empty object.
func Encode(kind string, data any, limit int) ([]byte, error) {
	if data == nil {
		data = struct{}{}
	}
	buf := bytes.NewBuffer(make([]byte, 4, 256))
	enc := json.NewEncoder(buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(map[string]any{"version": version, "type": kind, "data": data}); err != nil {
		return nil, err
	}
	frame := buf.Bytes()[:buf.Len()-1] // without the encoder's newline
	if len(frame)-4 > limit {
		return nil, tooLarge(int64(len(frame)-4), limit)
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame, nil
}

// Write sends one message of at most limit bytes, in one write.
func Write(w io.Writer, kind string, data any, limit int) error {
	frame, err := Encode(kind, data, limit)
	if err == nil {
		_, err = w.Write(frame)
	}
	return err
}

// Read receives one message of at most limit bytes. The error is io.EOF only
// where the stream ended between messages.
func Read(r io.Reader, limit int) (Message, error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return Message{}, err
	}
	size := int64(binary.BigEndian.Uint32(head[:]))
	if size > int64(limit) {
		return Message{}, tooLarge(size, limit)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return Message{}, fmt.Errorf("incomplete message: %w", err)
	}
	var m Message
	if err := json.Unmarshal(body, &m); err != nil {
		return Message{}, fmt.Errorf("not a message of Conductor's JSON protocol: %w", err)
	}
	if m.Version != version {
		return Message{}, fmt.Errorf("unsupported protocol version %d; Twice speaks version %d", m.Version, version)
	}
	return m, nil
}

// ReadResult receives one message, which must be a result.
func ReadResult(r io.Reader, limit int) (Result, error) {
	var result Result
	m, err := Read(r, limit)
	if err != nil {
		return result, err
	}
	if m.Type != TypeResult {
		return result, fmt.Errorf("got a message of type %.40q where a result was due", m.Type)
	}
	if err := json.Unmarshal(m.Data, &result); err != nil {
		return result, fmt.Errorf("malformed result: %w", err)
	}
	return result, nil
}

func tooLarge(size int64, limit int) error {
	return fmt.Errorf("message too large: %d bytes, and the limit is %d; raise --max-message-size at both ends", size, limit)
}
