package netconf

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"twice/internal/packet/driver"
	"twice/internal/packet/ethtool"
	"twice/internal/plan/device"
)

var errLacking = failure{device.StatusAbsent, "the driver lacks it"}

func setNIC(c device.Change) error {
	tool, err := ethtool.Open()
	if err != nil {
		return err
	}
	defer tool.Close()
	parsed, _ := strconv.ParseUint(c.Value, 10, 32) // 0 for "off"
	n, on := uint32(parsed), c.Value == "on" || c.Value == "adaptive"
	switch c.Name {
	case "queues":
		err = setQueues(tool, c.Link, n)
	case "ring":
		err = tool.SetRings(c.Link, n)
	case "pause":
		err = tool.SetPause(c.Link, on)
	case "moderation":
		name, _ := tool.Driver(c.Link) // the next call meets any error again
		if at := driver.Named(device.Linux, name).AdaptsAt; on && at > 0 {
			on, n = false, uint32(at)
		}
		err = tool.SetModeration(c.Link, on, n)
	default:
		err = setOffload(tool, c.Link, c.Name, on)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return errLacking
	}
	return err
}

func setQueues(tool *ethtool.Tool, port string, n uint32) error {
	old, err := tool.Channels(port)
	if errors.Is(err, errors.ErrUnsupported) && n == 1 {
		if link, _ := find(port); link != nil && link.Attrs().NumRxQueues <= 1 {
			return nil
		}
	}
	if err != nil {
		return err
	}
	want, most := old, old.MaxCombined
	if old.Combined > 0 {
		want.Combined = n
	} else {
		want.Rx, want.Tx, most = n, n, min(old.MaxRx, old.MaxTx)
	}
	if n > most {
		return fmt.Errorf("the port has at most %d", most)
	}
	if want != old {
		err = tool.SetChannels(port, want)
	}
	return err
}

func setOffload(tool *ethtool.Tool, port, offload string, on bool) error {
	features, err := tool.Features(port)
	if err != nil {
		return err
	}
	main, wanted := "rx-"+offload, map[string]bool{}
	if offload == "tso" {
		main = "tx-tcp-segmentation"
	}
	for name, state := range features {
		part := offload == "tso" && strings.HasPrefix(name, "tx-tcp") && strings.HasSuffix(name, "-segmentation")
		if (name == main || part) && state.Changeable {
			wanted[name] = on
		}
	}
	if err := tool.Change(port, wanted); err != nil {
		return err
	}
	now, err := tool.Features(port)
	if err == nil && now[main].Active != on {
		return errLacking
	}
	return err
}
