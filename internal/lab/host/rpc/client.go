package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
)

// ErrClosed matches the error of every call that failed because the connection did.
var ErrClosed = errors.New("the connection is closed")

// Conn is the calling end.
type Conn struct {
	// Describe, if set before the first call, rewrites every call's error.
	Describe func(error) error

	pipe   *pipeConn
	client *http.ClientConn
}

// Dial starts calling the server that reads out and writes in. It waits for no answer.
func Dial(ctx context.Context, in io.Reader, out io.Writer) (*Conn, error) {
	pipe := newPipeConn(in, out)
	transport := &http.Transport{
		Protocols:          onlyHTTP2(),
		DisableCompression: true,
		DialContext:        func(context.Context, string, string) (net.Conn, error) { return pipe, nil },
	}
	client, err := transport.NewClientConn(ctx, "http", "agent:80")
	if err != nil {
		pipe.Close()
		return nil, fmt.Errorf("%w: %v", ErrClosed, err)
	}
	return &Conn{pipe: pipe, client: client}, nil
}

// Done is closed once the connection is.
func (c *Conn) Done() <-chan struct{} { return c.pipe.ended.Done() }

// Close fails all calls. The pipes are the caller's to close, and a call that
// is stuck writing to one returns only then.
func (c *Conn) Close() error { return c.pipe.Close() }

func (c *Conn) exchange(ctx context.Context, method string, req, resp any, in io.Reader, out io.Writer) error {
	broken := func(err error) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return fmt.Errorf("%w (%v)", ErrClosed, err)
	}
	message, err := encodeFrame(kindMessage, req)
	if err != nil {
		return fmt.Errorf("calling %s: %w", method, err)
	}
	var body io.Reader = bytes.NewReader(message)
	if in != nil {
		body = io.MultiReader(body, in)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://agent/"+method, body)
	if err != nil {
		return err
	}
	reply, err := c.client.RoundTrip(request)
	if err != nil {
		return broken(err)
	}
	defer reply.Body.Close()

	var payload bytes.Buffer
	for {
		kind, err := readFrame(reply.Body, &payload)
		switch {
		case err != nil:
			return broken(err)
		case kind == kindData && out == nil:
		case kind == kindData:
			if _, err := out.Write(payload.Bytes()); err != nil {
				return err
			}
		case kind == kindMessage:
			return json.Unmarshal(payload.Bytes(), resp)
		default:
			var failure wireError
			if kind != kindError || json.Unmarshal(payload.Bytes(), &failure) != nil {
				return fmt.Errorf("the reply to %s is malformed", method)
			}
			return failure.err()
		}
	}
}
