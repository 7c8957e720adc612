package memlab

import (
	"context"
	"hash/crc64"
	"io"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/lab/host/rpc"
	"twice/internal/lab/netconf"
	"twice/internal/lab/trace"
	"twice/internal/lab/traffic"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/trial/measure"
)

// machine is a host.Served. Its agent runs in this process.
type machine struct {
	*path.Hop
	rig   *rig
	trial host.Trial

	counters device.Counters
	counts   map[uint16][]sink.Count // by slice
	probes   []sink.Arrival
	seen     trace.Seen
	expected []frame.Expected
	notes    map[int][]note // by stream and flow
	arrived  []uint64       // by stream, since the last take

	// The device's state in the direction in which this host sends.
	bucket     bucket
	deviceTime time.Duration
	epoch      clock.Time

	generator generator.Config
	conn      *rpc.Conn
	hangUp    func()
}

func newMachine(ctx context.Context, r *rig, h *path.Hop) (_ *machine, err error) {
	m := &machine{Hop: h, rig: r, counters: device.Counters{}, counts: map[uint16][]sink.Count{}}
	for _, port := range h.Ports() {
		for _, name := range []string{device.RxPackets, device.TxPackets, device.TxDropped} {
			m.counters[port+name] = 0
		}
	}
	m.counters[device.StateRefused] = 0
	calls, caller := io.Pipe()
	replies, replier := io.Pipe()
	m.hangUp = func() {
		caller.Close()
		replier.Close()
	}
	go rpc.Serve(context.Background(), calls, replier, m.services())
	m.conn, err = rpc.Dial(ctx, replies, caller)
	return m, err
}

func (m *machine) services() *rpc.Mux {
	mux, mode := new(rpc.Mux), traffic.Mode{Name: "memory", Consumes: true}
	measure.Service().Register(mux)
	netconf.ApplyMethod.Handle(mux, m.apply)
	netconf.PortsMethod.Handle(mux, m.ports)
	netconf.CountMethod.Handle(mux, m.count)
	traffic.OpenSinkMethod.Handle(mux, func(_ context.Context, c sink.Config) (traffic.Mode, error) {
		m.expected, m.arrived, m.notes = c.Expected, make([]uint64, c.Streams), map[int][]note{}
		for _, stream := range c.Noted {
			m.notes[stream] = make([]note, c.Expected[stream].Flows)
		}
		return mode, nil
	})
	traffic.OpenSourceMethod.Handle(mux, func(_ context.Context, c generator.Config) (traffic.Mode, error) {
		m.generator = c
		return mode, c.Check()
	})
	traffic.SendMethod.Handle(mux, m.send)
	traffic.ReadMethod.Handle(mux, m.read)
	traffic.CallMethod.Handle(mux, m.call)
	trace.Start.Handle(mux, func(context.Context, trace.Request) ([]trace.Chain, error) { return nil, nil })
	trace.Stop.Handle(mux, func(context.Context, struct{}) (struct{}, error) { return struct{}{}, nil })
	trace.Send.Handle(mux, m.sendProbe)
	trace.Read.Handle(mux, m.readProbes)
	return mux
}

func (m *machine) Info() host.Info {
	return host.Info{Name: m.Name, System: device.Linux, BootID: "memory", Disposable: true}
}

func (m *machine) Begin(_ context.Context, t host.Trial) error {
	m.trial = t
	if r := m.rig; m.Name == experiment.Source {
		round, _ := strconv.Atoi(t.Env["TWICE_ROUND"])
		name := crc64.Checksum([]byte(r.path.Case.Name), crc64.MakeTable(crc64.ISO))
		r.noise = rand.New(rand.NewPCG(r.lab.Seed+uint64(round), name))
		if r.lab.Device != nil {
			r.device = r.lab.Device(r.path.Case, round)
		}
	}
	return nil
}

func (m *machine) Run(ctx context.Context, b host.Batch) (outcomes []host.Outcome, err error) {
	if err := clock.SleepUntil(ctx, b.At); err != nil {
		return nil, err
	}
	for _, c := range b.Commands {
		o := host.Outcome{Started: clock.Now(), Took: time.Second}
		if b.Log != nil { // Twice's own questions are not logged
			m.rig.event(m.Name, c.Script)
		}
		if shell := m.rig.lab.Shell; shell != nil {
			stdout, err := shell(Call{m.Name, c.Script, m.trial.Env})
			if o.Stdout = []byte(stdout); err != nil {
				o.Failure, o.Exit = err.Error(), 1
			}
		}
		outcomes = append(outcomes, o)
		if o.Failure != "" && !c.MayFail {
			break
		}
	}
	return outcomes, context.Cause(ctx)
}

func (m *machine) End(ctx context.Context, log io.Writer, _ string) ([]host.Outcome, error) {
	return m.Run(ctx, host.Batch{Commands: m.trial.Reset, Log: log})
}

func (m *machine) Journal(context.Context, host.Undo) error { return nil }
func (m *machine) Close() error                             { return nil }

func (m *machine) SyncClock(context.Context) error { return nil }
func (m *machine) ToHost(t clock.Time) clock.Time  { return t }
func (m *machine) ClockError() time.Duration       { return 0 }

func (m *machine) FromHost(t clock.Time) clock.Time { return t }
func (m *machine) Conn() *rpc.Conn                  { return m.conn }

func (m *machine) apply(_ context.Context, changes []device.Change) (netconf.Applied, error) {
	if changes[0].Kind == device.Forget {
		m.rig.mu.Lock()
		defer m.rig.mu.Unlock()
		m.counters[device.StateEntries] = 0
		return netconf.Applied{}, nil
	}
	m.rig.event(m.Name, "set up")
	for i, c := range changes {
		if rejects := m.rig.device.Rejects; rejects != nil && rejects(c) {
			return netconf.Applied{Failures: []device.Failure{{Index: i, Status: device.StatusFailed, Message: "rejected"}}}, nil
		}
	}
	return netconf.Applied{}, nil
}

func (m *machine) ports(context.Context, struct{}) (map[string]device.Port, error) {
	ports := map[string]device.Port{}
	for _, name := range m.Ports() {
		ports[name] = device.Port{MTU: 1500, Up: true, Carrier: true, Driver: "memory"}
	}
	return ports, nil
}

func (m *machine) count(context.Context, netconf.CountRequest) (device.Counters, error) {
	m.rig.mu.Lock()
	defer m.rig.mu.Unlock()
	return maps.Clone(m.counters), nil
}
