//go:build linux

package generators

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zeromq/zmq4"
)

// note tells the test what a stand-in is doing.
func note(name, text string) { must(os.WriteFile(os.Getenv("LAB")+"/"+name, []byte(text), 0o644)) }

// load is traffic under way.
type load struct {
	stopped atomic.Bool
	running atomic.Int32
	done    sync.WaitGroup
}

func (l *load) start(w *wire, pps float64, count uint64, frame func(uint64) []byte) {
	l.stopped.Store(false)
	l.running.Add(1)
	note("traffic", fmt.Sprint(count, " frames"))
	l.done.Go(func() {
		defer l.running.Add(-1)
		w.send(pps, count, func() bool {
			if fault() == "crash" && w.sent.Load() > 2000 {
				os.Exit(1)
			}
			return l.stopped.Load()
		}, frame)
	})
}

func (l *load) stop() {
	l.stopped.Store(true)
	l.done.Wait()
	note("traffic", "stopped")
}

type trexStream struct {
	Packet struct{ Binary []byte }
	Mode   struct {
		Total uint64 `json:"total_pkts"`
		Rate  struct {
			Type  string
			Value float64
		}
	}
	VM struct {
		Instructions []struct {
			Type string
			Size int
			Min  uint64 `json:"min_value"`
			Max  uint64 `json:"max_value"`
			At   int    `json:"pkt_offset"`
			Link int    `json:"l2_len"`
		}
	}
}

// frame runs the field engine.
func (s trexStream) frame(n uint64) []byte {
	b := slices.Clone(s.Packet.Binary)
	var value []byte
	for _, in := range s.VM.Instructions {
		switch in.Type {
		case "flow_var":
			value = binary.BigEndian.AppendUint64(nil, in.Min+n%(in.Max-in.Min+1))[8-in.Size:]
		case "write_flow_var":
			copy(b[in.At:], value)
		case "fix_checksum_ipv4", "fix_checksum_hw": // a router reads only the header's
			if in.At = max(in.At, in.Link); b[in.At]>>4 != 4 {
				break
			}
			header, sum := b[in.At:in.At+20], 0
			clear(header[10:12])
			for word := range slices.Chunk(header, 2) {
				sum += int(binary.BigEndian.Uint16(word))
			}
			binary.BigEndian.PutUint16(header[10:], ^uint16((sum-1)%0xffff+1))
		}
	}
	return b
}

// playTRex is a stateless TRex with one port.
func playTRex(args []string) {
	type object = map[string]any
	w, socket := openWire(args[0]), zmq4.NewRep(context.Background())
	go w.receive(nil)
	must(socket.Listen("tcp://127.0.0.1:4501"))
	note("ready "+args[0], "yes")
	var streams []trexStream
	var l load
	for {
		msg, err := socket.Recv()
		if err != nil {
			continue
		}
		var call struct {
			Method string
			Params struct {
				API      string `json:"api_h"`
				Handler  string
				Force    bool
				Duration float64
				Stream   trexStream
			}
		}
		must(json.Unmarshal(msg.Bytes(), &call))
		if fault() == "stalls" && call.Method == "get_port_status" && l.running.Load() > 0 {
			time.Sleep(40 * time.Millisecond)
		}
		var result any = object{}
		refusal, p := "", call.Params
		switch m := call.Method; {
		case m == "api_sync_v2":
			result = object{"api_h": "api"}
		case p.API != "api":
			refusal = "API verification failed"
		case m == "acquire" && fault() == "taken" && !p.Force:
			refusal = "port is already taken by 'root'"
		case m == "acquire":
			result = "owner"
			note("port "+args[0], "acquired")
		case m == "get_port_stats":
			result = object{"opackets": w.sent.Load(), "ipackets": w.received.Load(), "oerrors": 0, "ierrors": 0}
		case m == "get_port_status":
			result = object{"state": map[bool]string{true: "TX", false: "STREAMS"}[l.running.Load() > 0],
				"attr": object{"link": object{"up": true}, "layer_cfg": object{"ether": object{"src": w.HardwareAddr.String()}}}}
		case p.Handler != "owner":
			refusal = "please acquire the port before modifying port state"
		case m == "stop_traffic":
			l.stop()
		case m == "release":
			note("port "+args[0], "released")
		case l.running.Load() > 0:
			refusal = "command cannot be executed on current state: 'TX'"
		case m == "remove_all_streams":
			streams = nil
		case m == "add_stream":
			copy(p.Stream.Packet.Binary[6:], w.HardwareAddr)
			streams = append(streams, p.Stream)
		case m == "start_traffic":
			for _, s := range streams {
				pps, count := s.Mode.Rate.Value, s.Mode.Total
				if s.Mode.Rate.Type == "percentage" {
					pps *= topRate / 100
				}
				if count == 0 { // its time stretches when it is behind
					count = uint64(pps*p.Duration + 0.5)
				}
				l.start(w, pps, count, s.frame)
			}
		default:
			refusal = "Method not registered"
		}
		reply := object{"jsonrpc": "2.0", "id": 1, "result": result}
		if refusal != "" {
			reply = object{"jsonrpc": "2.0", "id": 1, "error": object{"code": -32000, "message": "Failed To Execute Method", "specific_err": refusal}}
		}
		text, _ := json.Marshal(reply)
		socket.Send(zmq4.NewMsg(text))
	}
}

// playDPDK is Pktgen with one port of 10 Gb/s. It has no Lua, and picks the calls out of each line.
func playDPDK(args []string) {
	w := openWire(args[0])
	listener, err := net.Listen("tcp", "127.0.0.1:22022")
	must(err)
	note("ready "+args[0], "yes")
	var published atomic.Uint64
	go func() {
		for range time.Tick(time.Second) {
			published.Store(w.sent.Load())
		}
	}()
	setting := regexp.MustCompile(`pktgen\.(?:range\.)?(\w+)\(p, "(\w+)", "?([^")]+)`)
	set := map[string]string{}
	number := func(key string) float64 {
		v, err := strconv.ParseFloat(set[key], 64)
		must(err)
		return v
	}
	end := func(side string, n uint64) netip.AddrPort {
		first, last := netip.MustParseAddr(set[side+"_ip min"]).As4(), netip.MustParseAddr(set[side+"_ip max"]).As4()
		first[3] += byte(n % (uint64(last[3]-first[3]) + 1))
		low, high := uint64(number(side+"_port min")), uint64(number(side+"_port max"))
		return netip.AddrPortFrom(netip.AddrFrom4(first), uint16(low+n%(high-low+1)))
	}
	var l load
	for {
		conn, err := listener.Accept()
		must(err)
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			reply, has := "nil", func(call string) bool { return strings.Contains(lines.Text(), "pktgen."+call+"(p") }
			for _, m := range setting.FindAllStringSubmatch(lines.Text(), -1) {
				set[m[1]+" "+m[2]] = m[3]
			}
			switch {
			case has("linkState"):
				reply = "<UP-10000-FD> " + w.HardwareAddr.String()
			case has("portStats"):
				reply = fmt.Sprint(published.Load(), 0)
			case has("isSending"):
				reply = map[bool]string{true: "y", false: "n"}[l.running.Load() > 0]
			case has("stop"):
				l.stop()
			case has("start"):
				l.start(w, number("set rate")*1e8/8/(number("set size")+20), uint64(number("set count")), func(n uint64) []byte {
					return udpFrame(w.HardwareAddr.String(), set["dst_mac start"], end("src", n), end("dst", n), int(number("pkt_size start"))-4)
				})
			}
			fmt.Fprintf(conn, "\ntwice true %s\n", reply)
		}
		conn.Close()
	}
}
