package dpdk

import (
	"bufio"
	"io"
	"net"
	"strings"
	"testing"

	"twice/internal/testenv/fuzz"
)

func FuzzReplies(f *testing.F) {
	fuzz.Add(f, "banner\ntwice true 12 0\ntwice true <UP-10000-FD> 02:00:00:00:00:01\n")
	fuzz.Add(f, "twice false no such port\n")
	fuzz.Add(f, "twice true -1 x")
	f.Fuzz(func(t *testing.T, replies string) {
		conn, far := net.Pipe()
		defer conn.Close()
		go io.Copy(io.Discard, far)
		p := &Port{conn: conn, replies: bufio.NewScanner(strings.NewReader(replies))}
		_, countErr := p.Count()
		_, up, linkErr := p.Link()
		if countErr == nil && !strings.Contains(replies, "twice true ") || up && (linkErr != nil || !strings.Contains(replies, "<UP-")) {
			t.Errorf("%q gave %v, and up %v with %v", replies, countErr, up, linkErr)
		}
	})
}
