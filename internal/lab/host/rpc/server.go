package rpc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"twice/internal/base/fault"
)

// Mux is a set of handlers. The zero value is empty; fill it before Serve.
type Mux struct{ handlers map[string]handler }

type handler func(ctx context.Context, message []byte, in io.Reader, out io.Writer) (any, error)

func (m *Mux) add(method string, h handler) {
	if m.handlers[method] != nil {
		panic("rpc: two handlers for " + method)
	}
	if m.handlers == nil {
		m.handlers = map[string]handler{}
	}
	m.handlers[method] = h
}

// handlerGrace is how long Serve waits for handlers that it has cancelled.
const handlerGrace = 5 * time.Second

// Serve answers calls until the input or ctx ends. It then cancels the
// handlers that still run, and gives them a few seconds to return.
func Serve(ctx context.Context, in io.Reader, out io.Writer, mux *Mux) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn := newPipeConn(in, out)
	context.AfterFunc(ctx, func() { conn.Close() })

	var running sync.RWMutex // each handler holds it for reading
	server := &http.Server{
		Protocols:   onlyHTTP2(),
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: 4096, MaxReceiveBufferPerConnection: 3 << 20},
		ErrorLog:    log.New(io.Discard, "", 0),
		BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if running.TryRLock() {
				defer running.RUnlock()
				mux.serve(w, r)
			}
		}),
	}
	server.Serve(&oneListener{conn: conn}) // fails only with the connection's end
	cancel()

	idle := make(chan struct{})
	go func() {
		running.Lock() // for good: no handler starts from here on
		close(idle)
	}()
	select {
	case <-idle:
	case <-time.After(handlerGrace):
	}
}

func (m *Mux) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/octet-stream")
	out := &replyWriter{w: w}
	resp, err := m.dispatch(r, out)
	var last []byte
	if err == nil {
		last, err = encodeFrame(kindMessage, resp)
	}
	if err != nil {
		last, _ = encodeFrame(kindError, toWire(err))
	}
	out.finish(last)
}

func (m *Mux) dispatch(r *http.Request, out io.Writer) (resp any, err error) {
	method := strings.TrimPrefix(r.URL.Path, "/")
	defer func() {
		// The server has to live on, or nothing would undo what it changed.
		if p := recover(); p != nil {
			err = fmt.Errorf("a bug in %s: %v\n%s", method, p, debug.Stack())
		}
	}()
	h := m.handlers[method]
	if h == nil {
		return nil, fault.Unsupportedf("the agent has no method %q on this system", method)
	}
	var message bytes.Buffer
	kind, err := readFrame(r.Body, &message)
	if err != nil {
		return nil, fmt.Errorf("reading the request for %s: %w", method, err)
	}
	if kind != kindMessage {
		return nil, fmt.Errorf("the request for %s is malformed", method)
	}
	return h(r.Context(), message.Bytes(), r.Body, out)
}

// replyWriter sends each write at once, as data frames.
type replyWriter struct {
	mu    sync.Mutex
	w     http.ResponseWriter // nil once finished
	frame []byte
}

func (r *replyWriter) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.w == nil {
		return 0, errors.New("the call has ended")
	}
	for chunk := range slices.Chunk(p, 256<<10) {
		r.frame = appendFrame(r.frame[:0], kindData, chunk)
		if _, err := r.w.Write(r.frame); err != nil {
			return 0, err
		}
	}
	if err := http.NewResponseController(r.w).Flush(); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (r *replyWriter) finish(last []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.w.Write(last) // if this fails there is no one left to tell
	r.w = nil
}
