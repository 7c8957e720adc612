package conductor_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"twice/internal/testenv/desk"
)

// These tests speak the protocol as Conductor does, with none of Twice's code.

func send(conn net.Conn, kind, data string) {
	body := fmt.Sprintf(`{"version": 1, "type": %q, "data": %s}`, kind, data)
	conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
}

type message struct {
	Type string
	Data struct {
		result
		ResultHost string
		ResultPort int
		Steps      []struct{ Command string }
	}
}

// receive returns the zero message if none comes.
func receive(conn net.Conn) (m message) {
	conn.SetReadDeadline(time.Now().Add(patience))
	var size uint32
	binary.Read(conn, binary.BigEndian, &size)
	json.NewDecoder(io.LimitReader(conn, int64(size))).Decode(&m)
	return m
}

func listen(t *testing.T, port int) net.Listener {
	l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		t.Fatal(err)
	}
	l.(*net.TCPListener).SetDeadline(time.Now().Add(patience))
	t.Cleanup(func() { l.Close() })
	return l
}

func dial(t *testing.T, port int) net.Conn {
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// plainPlayer serves one connection at a time and never retries, like Conductor's.
// It echoes each command, times out on "slow", and dies on "die".
func plainPlayer(l net.Listener) {
	var queued []message
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		switch m := receive(conn); m.Type {
		case "phase":
			queued = append(queued, m)
			send(conn, "result", `{"code": 0, "message": "phase received"}`)
		case "run":
			for _, phase := range queued {
				answer := func(code int, text string) {
					if back, err := net.Dial("tcp", net.JoinHostPort(phase.Data.ResultHost, fmt.Sprint(phase.Data.ResultPort))); err == nil {
						send(back, "result", fmt.Sprintf(`{"code": %d, "message": %q}`, code, text))
						back.Close()
					}
				}
				for _, step := range phase.Data.Steps {
					switch step.Command {
					case "die":
						l.Close()
						conn.Close()
						return
					case "slow":
						answer(1, "Command timed out after 30 seconds")
					default:
						answer(0, step.Command)
					}
				}
				answer(done.Code, done.Message)
			}
			queued = nil
		}
		conn.Close()
	}
}

func TestConductListensBeforePlainPlayersAnswer(t *testing.T) {
	r := newRig(t)
	for _, port := range r.files(slices.Repeat([]string{"[Run]\na: @\ntimeout30: slow"}, 16)...) {
		go plainPlayer(listen(t, port))
	}
	doc := desk.Output[document](r.conduct("-t", "20", "--json"))
	for trial := range 20 {
		for i := range 16 {
			if got := doc.results(trial, "run", i); len(got) != 3 || got[0].Message != fmt.Sprint("p", i) {
				t.Fatalf("trial %d, player %d: %+v", trial+1, i, got)
			}
		}
	}
}

func TestDefaultTimeoutIsAFailure(t *testing.T) {
	r := newRig(t)
	go plainPlayer(listen(t, r.files("[Run]\na: slow")[0]))
	r.conduct().Exits(1, "run step 1, timed out after 30s: slow")
}

func TestDeadPlainPlayerIsNamed(t *testing.T) {
	r := newRig(t)
	go plainPlayer(listen(t, r.files(longRun, "[Run]\na: die")[1]))
	r.startPlayer("p0.cfg")
	r.conduct().Exits(1, "player p1", "it died during the run phase")
	r.wasReset("p0")
}

func TestPlayerServesAConductorThatListensLate(t *testing.T) {
	r := newRig(t)
	port, resultsPort := r.files("")[0], freePort()
	r.startPlayer("p0.cfg", "-l", "log")
	conn := dial(t, port)
	send(conn, "phase", fmt.Sprintf(`{"resulthost": "127.0.0.1", "resultport": %d, "steps": [
		{"command": "echo hi"}, {"command": "echo why; exit 4", "spawn": false, "timeout": 30},
		{"command": %q, "timeout": 1}, {"command": "echo $$ > spawned; exec sleep 60", "spawn": true}]}`, resultsPort, printsTotals))
	if got := receive(conn).Data.result; got != (result{0, "phase received"}) {
		t.Fatalf("got %+v", got)
	}
	send(dial(t, port), "run", "{}")
	r.AwaitFiles("spawned")
	time.Sleep(100 * time.Millisecond)
	l := listen(t, resultsPort)
	for _, want := range []result{{0, "hi\n"}, {4, "echo why; exit 4\nwhy\n"}, {1, "Command timed out after 1 seconds\nbegun\ntotals\n"}, {0, "Spawned"}, done} {
		back, err := l.Accept()
		if err != nil {
			t.Fatal(err)
		}
		if got := receive(back).Data.result; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		back.Close()
	}
	r.players[0].Signal(os.Interrupt)
	if r.players[0].Exits(0); r.alive("spawned") {
		t.Error("a process outlived the player")
	}
	desk.Contains(t, r.Read("log"), "phase received", "step failed")
}

func TestPlayerAnswersBadMessagesAndCarriesOn(t *testing.T) {
	r := newRig(t)
	port := r.files("")[0]
	r.startPlayer("p0.cfg")
	for _, c := range []struct {
		kind, data string
		code       int
		text       string
	}{
		{"dance", "{}", 2, "no such command"},
		{"phase", "{}", 1, "resulthost"},
		{"phase", `{"steps": 5}`, 1, "malformed"},
		{"phase", "{", 1, "not a message"},
		{"phase", strings.Repeat(" ", 11<<20), 1, "too large"},
	} {
		conn := dial(t, port)
		send(conn, c.kind, c.data)
		if got := receive(conn).Data; got.Code != c.code || !strings.Contains(got.Message, c.text) {
			t.Errorf("%s %.20s: got %+v", c.kind, c.data, got.result)
		}
	}
	dial(t, port) // a connection that says nothing holds up no one
	r.conduct().Exits(0)
}

func TestPlayerObeysOnlyItsConductor(t *testing.T) {
	r := newRig(t)
	port := r.files("[Run]\na: echo > ran")[0]
	r.Start("player", "p0.cfg").Exits(2, "--no-auth", "--via ssh")

	r.Write("own.cfg", strings.Replace(r.Read("p0.cfg"), "conductor: 127.0.0.1", "conductor: 127.0.0.9", 1))
	r.startPlayer("own.cfg")
	desk.Contains(t, r.players[0].Stdout(), fmt.Sprint("listening on 127.0.0.1:", port))
	if r.conduct().Exits(1, "player p0", "127.0.0.1 is not the conductor address"); r.Read("ran") != "" {
		t.Error("a step ran")
	}
}
