package qemu

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// monitor speaks QMP (docs/interop/qmp-spec in QEMU), one command at a time.
type monitor struct {
	conn    io.Writer
	replies chan message
	done    chan struct{}
}

type message struct {
	Return json.RawMessage
	Error  *struct{ Desc string }
	Event  string
	Data   struct{ Guest bool }
}

const maxMonitor = 1 << 30 // bytes in a guest's life

var errMonitorClosed = errors.New("QEMU closed its monitor")

// newMonitor reads conn until it closes, and tells onEvent of each event.
func newMonitor(conn io.ReadWriter, onEvent func(message)) *monitor {
	m := &monitor{conn: conn, replies: make(chan message, 1), done: make(chan struct{})}
	go func() {
		defer close(m.done)
		for in := json.NewDecoder(io.LimitReader(conn, maxMonitor)); ; {
			var next message
			switch err := in.Decode(&next); {
			case err != nil:
				return
			case next.Event != "":
				onEvent(next)
			case next.Return != nil || next.Error != nil:
				select {
				case m.replies <- next:
				default: // nobody asked
				}
			}
		}
	}()
	return m
}

// call runs a command, and decodes its answer into result unless that is nil.
func (m *monitor) call(ctx context.Context, command string, result any) error {
	if _, err := fmt.Fprintf(m.conn, "{\"execute\":%q}\n", command); err != nil {
		return errMonitorClosed
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-m.done:
		return errMonitorClosed
	case reply := <-m.replies:
		if reply.Error != nil {
			return fmt.Errorf("QEMU refused %s: %s", command, reply.Error.Desc)
		}
		if result == nil {
			return nil
		}
		return json.Unmarshal(reply.Return, result)
	}
}
