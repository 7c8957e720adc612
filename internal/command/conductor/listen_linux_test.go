package conductor

import (
	"io"
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"time"

	"twice/internal/command/conductor/wire"
)

func TestASharedResultsPortSortsBySource(t *testing.T) {
	p := &performance{Options: Options{Log: NewLog(io.Discard, slog.LevelError)}}
	in, err := p.listen(netip.MustParseAddr("127.0.0.1"), 0)
	if err != nil {
		t.Fatal(err)
	}
	defer in.listener.Close()
	for _, a := range []string{"127.0.0.2", "127.0.0.3"} {
		in.links[netip.MustParseAddr(a)] = &tcpLink{arrivals: make(chan *net.TCPConn, 4)}
	}
	go in.route(p)
	for _, from := range []string{"127.0.0.4", "127.0.0.3", "127.0.0.2"} {
		conn, err := wire.Dial(t.Context(), net.ParseIP(from), in.listener.Addr().String(), time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	}
	for address, l := range in.links {
		select {
		case conn := <-l.arrivals:
			if from := wire.Address(conn.RemoteAddr()); from != address {
				t.Errorf("%s got the connection of %s", address, from)
			}
			conn.Close()
		case <-time.After(time.Minute):
			t.Errorf("%s got nothing", address)
		}
	}
}
