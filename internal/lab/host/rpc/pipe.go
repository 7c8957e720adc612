package rpc

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"
)

// pipeConn makes two pipes a net.Conn. Closing it ends a pending Read even
// where the input can't be interrupted, as with a process's stdin.
type pipeConn struct {
	*io.PipeReader
	out io.Writer
	// ended is done once the input has ended or the connection is closed.
	ended context.Context
	end   context.CancelCauseFunc
}

func newPipeConn(in io.Reader, out io.Writer) *pipeConn {
	r, w := io.Pipe()
	c := &pipeConn{PipeReader: r, out: out}
	c.ended, c.end = context.WithCancelCause(context.Background())
	go func() {
		_, err := io.Copy(w, struct{ io.Reader }{in})
		w.CloseWithError(err)
	}()
	return c
}

func (c *pipeConn) Write(p []byte) (int, error) { return c.out.Write(p) }

func (c *pipeConn) Close() error {
	c.end(ErrClosed)
	return c.PipeReader.Close()
}

func (*pipeConn) LocalAddr() net.Addr              { return pipeAddr }
func (*pipeConn) RemoteAddr() net.Addr             { return pipeAddr }
func (*pipeConn) SetDeadline(time.Time) error      { return nil }
func (*pipeConn) SetReadDeadline(time.Time) error  { return nil }
func (*pipeConn) SetWriteDeadline(time.Time) error { return nil }

var pipeAddr = &net.UnixAddr{Net: "pipe", Name: "pipe"}

// oneListener accepts one connection, and fails when that has ended.
type oneListener struct {
	conn  *pipeConn
	taken bool
}

func (l *oneListener) Accept() (net.Conn, error) {
	if !l.taken {
		l.taken = true
		return l.conn, nil
	}
	<-l.conn.ended.Done()
	return nil, net.ErrClosed
}

func (l *oneListener) Close() error   { return l.conn.Close() }
func (l *oneListener) Addr() net.Addr { return pipeAddr }

func onlyHTTP2() *http.Protocols {
	var p http.Protocols
	p.SetUnencryptedHTTP2(true)
	return &p
}
