// Package rpc calls functions in another process, with HTTP/2 and JSON over
// two pipes. Calls run side by side, and cancelling one cancels its handler.
package rpc

import (
	"context"
	"encoding/json"
	"io"

	"twice/internal/base/fault"
)

// MaxMessage is the largest request or reply, as JSON. Streams have no limit.
const MaxMessage = 256 << 20

// Method names a function and fixes its types for both ends:
//
//	var Count = rpc.Method[Port, Counters]("count")
//
// Its errors keep their fault.Blame and errors.ErrUnsupported.
type Method[Req, Resp any] string

// Call runs the method at the other end.
func (m Method[Req, Resp]) Call(ctx context.Context, c *Conn, req Req) (Resp, error) {
	return Stream[Req, Resp](m).Call(ctx, c, req, nil, nil)
}

// Handle serves the method with f, which may run several times at once.
func (m Method[Req, Resp]) Handle(mux *Mux, f func(context.Context, Req) (Resp, error)) {
	Stream[Req, Resp](m).Handle(mux, func(ctx context.Context, req Req, _ io.Reader, _ io.Writer) (Resp, error) {
		return f(ctx, req)
	})
}

// Stream is a Method that also carries bytes in both directions. A slow reader
// holds the writer back, so memory stays bounded. A handler's write of up to
// 256 KiB reaches the caller as one write.
type Stream[Req, Resp any] string

// Call runs the method, which reads in and writes out. Either may be nil.
// Nothing is written to out after Call returns.
func (s Stream[Req, Resp]) Call(ctx context.Context, c *Conn, req Req, in io.Reader, out io.Writer) (Resp, error) {
	var resp Resp
	err := c.exchange(ctx, string(s), req, &resp, in, out)
	if err != nil && c.Describe != nil {
		err = c.Describe(err)
	}
	return resp, err
}

// Handle serves the method with f. Its out may be written concurrently, and
// refuses writes once f has returned.
func (s Stream[Req, Resp]) Handle(mux *Mux, f func(ctx context.Context, req Req, in io.Reader, out io.Writer) (Resp, error)) {
	mux.add(string(s), func(ctx context.Context, message []byte, in io.Reader, out io.Writer) (any, error) {
		var req Req
		if err := json.Unmarshal(message, &req); err != nil {
			return nil, fault.As(fault.Rig, err)
		}
		return f(ctx, req, in, out)
	})
}
