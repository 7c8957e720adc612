package rpc

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"twice/internal/base/fault"
	"twice/internal/testenv/fuzz"
)

var (
	double = Method[int, int]("double")
	fail   = Method[string, struct{}]("fail")
	block  = Method[struct{}, struct{}]("block")
	echo   = Stream[struct{}, int64]("echo")
)

type peer struct {
	*Conn
	wire             net.Conn
	blocked, stopped chan struct{}
}

func (p *peer) mux() *Mux {
	var mux Mux
	double.Handle(&mux, func(_ context.Context, n int) (int, error) { return 2 * n, nil })
	fail.Handle(&mux, func(_ context.Context, how string) (struct{}, error) {
		if how == "panic" {
			panic("oops")
		}
		return struct{}{}, fault.As(fault.Blame(how), fault.Unsupportedf("no %s", how))
	})
	block.Handle(&mux, func(ctx context.Context, none struct{}) (struct{}, error) {
		close(p.blocked)
		<-ctx.Done()
		close(p.stopped)
		return none, nil
	})
	echo.Handle(&mux, func(_ context.Context, _ struct{}, in io.Reader, out io.Writer) (int64, error) {
		return io.Copy(out, in)
	})
	return &mux
}

func connect(t *testing.T) *peer {
	ours, theirs := net.Pipe()
	p := &peer{wire: ours, blocked: make(chan struct{}), stopped: make(chan struct{})}
	served := make(chan struct{})
	go func() {
		Serve(context.Background(), theirs, theirs, p.mux())
		close(served)
	}()
	t.Cleanup(func() {
		ours.Close()
		<-served
	})
	var err error
	if p.Conn, err = Dial(t.Context(), ours, ours); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestCallsRunSideBySide(t *testing.T) {
	p := connect(t)
	go block.Call(t.Context(), p.Conn, struct{}{})
	<-p.blocked
	var wg sync.WaitGroup
	for n := range 300 {
		wg.Go(func() {
			if got, err := double.Call(t.Context(), p.Conn, n); got != 2*n || err != nil {
				t.Errorf("double(%d) = %d, %v", n, got, err)
			}
		})
	}
	wg.Wait()
}

func TestErrorsKeepTheirBlame(t *testing.T) {
	p := connect(t)
	for _, blame := range []fault.Blame{fault.Rig, fault.Input, fault.Device} {
		_, err := fail.Call(t.Context(), p.Conn, string(blame))
		if fault.Of(err) != blame || !errors.Is(err, errors.ErrUnsupported) || err.Error() != "no "+string(blame) {
			t.Errorf("%s became %v, blaming %s", blame, err, fault.Of(err))
		}
	}
	if _, err := fail.Call(t.Context(), p.Conn, "panic"); err == nil || !strings.Contains(err.Error(), "a bug in fail: oops") {
		t.Errorf("a panic gave %v", err)
	}
	if _, err := Method[int, int]("absent").Call(t.Context(), p.Conn, 1); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("an unknown method gave %v", err)
	}
}

func TestCancellingReachesTheHandler(t *testing.T) {
	p := connect(t)
	ctx, cancel := context.WithCancelCause(t.Context())
	go func() {
		<-p.blocked
		cancel(io.ErrNoProgress)
	}()
	if _, err := block.Call(ctx, p.Conn, struct{}{}); err != io.ErrNoProgress {
		t.Errorf("got %v, not the cause", err)
	}
	<-p.stopped
	if _, err := double.Call(t.Context(), p.Conn, 1); err != nil {
		t.Errorf("the connection did not survive: %v", err)
	}
}

func TestBrokenPipeEndsBothSides(t *testing.T) {
	p := connect(t)
	go func() {
		<-p.blocked
		p.wire.Close()
	}()
	if _, err := block.Call(t.Context(), p.Conn, struct{}{}); !errors.Is(err, ErrClosed) {
		t.Errorf("got %v", err)
	}
	<-p.stopped
	<-p.Done()
}

func TestStreamCarriesMoreThanItsWindows(t *testing.T) {
	p := connect(t)
	sent := bytes.Repeat([]byte("0123456789\x00"), 1<<20)
	var got bytes.Buffer
	if n, err := echo.Call(t.Context(), p.Conn, struct{}{}, bytes.NewReader(sent), &got); err != nil || !bytes.Equal(got.Bytes(), sent) {
		t.Errorf("%d bytes, %v", n, err)
	}
}

func FuzzFrame(f *testing.F) {
	fuzz.Add(f, appendFrame(nil, kindMessage, []byte("21")))
	fuzz.Add(f, []byte("m\xff\xff\xff\xff"))
	fuzz.Add(f, []byte("d\x0f\xff\xff\xffshort"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var payload bytes.Buffer
		kind, err := readFrame(bytes.NewReader(data), &payload)
		if err == nil && !bytes.HasPrefix(data, appendFrame(nil, kind, payload.Bytes())) {
			t.Errorf("read %q, which was not sent", &payload)
		}
		if payload.Cap() > 4*len(data)+4096 {
			t.Errorf("%d bytes made a buffer of %d", len(data), payload.Cap())
		}
	})
}
