package trex

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"

	"twice/internal/base/clock"
	"twice/internal/lab/traffic/tally"
	"twice/internal/packet/frame"
)

// Control is where TRex listens unless it is told otherwise.
const Control = "127.0.0.1:4501"

// patience bounds each exchange.
const patience = 10 * time.Second

// Port is a port that Twice has acquired. Its methods may be called concurrently.
type Port struct {
	control string
	mu      sync.Mutex
	tcp     net.Conn // nil after a failure, since a reply may still be on its way
	zmq     *zmq4.Conn
	always  object // the parameters of every call
}

// Open acquires a port, and never takes one from another user. One that an
// earlier Twice left behind is taken over, and silenced.
func Open(control string, id int) (*Port, error) {
	p := &Port{control: control, always: object{"port_id": id}}
	var api struct {
		Handle string `json:"api_h"`
	}
	var handler string
	err := p.call("api_sync_v2", object{"name": "STL", "major": 5, "minor": 1}, &api)
	p.always["api_h"] = api.Handle
	if err == nil {
		err = p.call("acquire", object{"user": "twice", "session_id": 1, "force": false}, &handler)
	}
	if err != nil {
		p.hangUp()
		return nil, fmt.Errorf("%w; it must run stateless (t-rex-64 -i) at %s, with port %d free", err, control, id)
	}
	p.always["handler"] = handler
	if err := p.Stop(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Port) hangUp() {
	if p.tcp != nil {
		p.tcp.Close()
		p.tcp = nil
	}
}

// exchange works on a bare connection, since zmq4's REQ socket obeys no deadline.
func (p *Port) exchange(request []byte) (_ []byte, err error) {
	fresh := p.tcp == nil
	if fresh {
		if p.tcp, err = net.DialTimeout("tcp", p.control, patience); err != nil {
			return nil, err
		}
	}
	p.tcp.SetDeadline(time.Now().Add(patience))
	if fresh {
		if p.zmq, err = zmq4.Open(p.tcp, null.Security(), zmq4.Req, nil, false, nil); err != nil {
			return nil, err
		}
	}
	if err := p.zmq.SendMsg(zmq4.NewMsgFrom(nil, request)); err != nil {
		return nil, err
	}
	reply, err := p.zmq.RecvMsg()
	if err == nil && len(reply.Frames) != 2 {
		err = errors.New("the reply is not ZeroMQ's")
	}
	if err != nil {
		return nil, err
	}
	return reply.Frames[1], nil
}

func (p *Port) call(method string, params object, result any) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := maps.Clone(p.always)
	maps.Copy(all, params)
	request, err := json.Marshal(object{"jsonrpc": "2.0", "id": 1, "method": method, "params": all})
	if err != nil {
		return err
	}
	text, err := p.exchange(request)
	if err != nil {
		p.hangUp()
		return fmt.Errorf("no answer to %s: %w", method, err)
	}
	return decode(method, text, result)
}

// decode reads the reply to a call into result, which may be nil.
func decode(method string, text []byte, result any) (err error) {
	var reply struct {
		Result json.RawMessage
		Error  *struct {
			Message string
			Cause   string `json:"specific_err"`
		}
	}
	err = json.Unmarshal(text, &reply)
	if reply.Error != nil {
		return fmt.Errorf("it refused %s: %s: %s", method, reply.Error.Message, reply.Error.Cause)
	}
	if err == nil && result != nil {
		err = json.Unmarshal(reply.Result, result)
	}
	if err != nil {
		return fmt.Errorf("its answer to %s: %w", method, err)
	}
	return nil
}

type status struct {
	State string
	Attr  struct {
		Link  struct{ Up bool }
		Layer struct{ Ether struct{ Src string } } `json:"layer_cfg"`
	}
}

func (p *Port) status() (s status, err error) {
	err = p.call("get_port_status", nil, &s)
	return s, err
}

// Link returns the port's MAC address, and whether its link is up.
func (p *Port) Link() (mac string, up bool, err error) {
	s, err := p.status()
	return s.Attr.Layer.Ether.Src, s.Attr.Link.Up, err
}

// Count reads the port's counters.
func (p *Port) Count() (tally.Port, error) {
	var c struct{ OPackets, IPackets, OErrors, IErrors uint64 }
	asked := clock.Now()
	err := p.call("get_port_stats", nil, &c)
	return tally.Port{At: (asked + clock.Now()) / 2, Sent: c.OPackets, Received: c.IPackets, Unsent: c.OErrors, Missed: c.IErrors}, err
}

// Prepare loads an order's streams.
func (p *Port) Prepare(s frame.Stream, g frame.Grid, trial uint32, o tally.Order) error {
	err := p.call("remove_all_streams", nil, nil)
	for i, stream := range streams(s, g, trial, o) {
		if err == nil {
			err = p.call("add_stream", object{"stream_id": i + 1, "stream": stream}, nil)
		}
	}
	return err
}

// Start starts the streams. TRex ends them itself after the order's duration,
// even if Twice is gone.
func (p *Port) Start(o tally.Order) error {
	asPrepared := object{"type": "raw", "op": "abs", "value": 1}
	return p.call("start_traffic", object{"mul": asPrepared, "duration": o.Duration.Seconds(), "force": false}, nil)
}

// Sending reports whether the streams still run.
func (p *Port) Sending() (bool, error) {
	s, err := p.status()
	return s.State == "TX", err
}

// Stall takes the whole silence for one: a TRex that lost its CPU sends up to 1,024 overdue
// frames at once, and its counters show nothing of that.
func (p *Port) Stall(silence time.Duration) time.Duration { return silence }

// Settle waits until the counters show all that was sent.
func (p *Port) Settle(ctx context.Context) error { return clock.Sleep(ctx, tally.Period) }

// Stop ends any traffic.
func (p *Port) Stop() error { return p.call("stop_traffic", nil, nil) }

// Close stops the traffic and releases the port.
func (p *Port) Close() error {
	err := p.Stop()
	if err == nil {
		err = errors.Join(p.call("remove_all_streams", nil, nil), p.call("release", nil, nil))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hangUp()
	return err
}
