package netconf

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"twice/internal/lab/host/agent"
	"twice/internal/lab/host/rpc"
	"twice/internal/packet/port"
	"twice/internal/packet/queues"
	"twice/internal/plan/device"
)

// Service returns the agent's part. It only counts, as the programs
// that sh would start for that take a measured core for too long.
func Service() (_ agent.Service, inJail func(func() error) error) {
	if self, err := os.Executable(); err == nil { // else scripts start route(8) for each route
		os.Setenv(device.RoutesHelper, self)
	}
	return counter{}, nil
}

type counter struct{ agent.Idle }

func (counter) Register(mux *rpc.Mux) {
	CountMethod.Handle(mux, func(ctx context.Context, req CountRequest) (device.Counters, error) {
		c := device.Counters{}
		for _, name := range req.Ports {
			if err := countPort(ctx, c, name); err != nil {
				return nil, fmt.Errorf("there are no counters for a port %s (%w): check its name in the lab file", name, err)
			}
		}
		return c, countKernel(c)
	})
}

func countPort(ctx context.Context, c device.Counters, name string) error {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return err
	}
	d, err := port.ReadData(link.Index)
	unit, unitErr := port.Unit(link.Index)
	if err = errors.Join(err, unitErr); err != nil {
		return err
	}
	for key, n := range map[string]uint64{
		device.RxPackets: d.InPackets, device.RxErrors: d.InErrors, device.RxMissed: d.InDrops,
		device.TxPackets: d.OutPackets, device.TxDropped: d.OutDrops,
	} {
		c[name+key] = n
	}
	roots := queues.SysctlRoots(unit)
	if roots == nil {
		return nil
	}
	if _, err := unix.Sysctl(roots[0] + ".%driver"); err != nil { // as for an epair, which is no device
		return nil
	}
	listing, err := exec.CommandContext(ctx, "/sbin/sysctl", append([]string{"-i"}, roots...)...).Output()
	c.AddSysctls(name, unit, queues.ParseSysctl(string(listing)))
	return err
}

func countKernel(c device.Counters) error {
	drops, err1 := unix.SysctlUint32("net.inet.ip.intr_queue_drops")
	raw, err2 := unix.SysctlRaw("kern.cp_times")
	rates, err3 := unix.SysctlClockinfo("kern.clockrate")
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	var ticks []uint64
	for word := range slices.Chunk(raw, strconv.IntSize/8) {
		ticks = append(ticks, binary.LittleEndian.Uint64(append(word, 0, 0, 0, 0))) // each is a long
	}
	c["backlog_dropped"] = uint64(drops)
	c.AddCPUTicks(ticks, uint64(rates.Stathz))
	return nil
}
