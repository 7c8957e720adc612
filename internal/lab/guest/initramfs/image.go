// Package initramfs makes a Linux kernel bootable as a guest. It finds the
// kernel and its modules, and packs them with the agent and the controller's
// own programs.
package initramfs

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"os"
	"regexp"

	"twice/internal/base/fault"
)

// Format is what an image holds.
type Format string

// The formats of images. Those of disks have QEMU's names.
const (
	Linux   Format = "linux"   // a bzImage or a vmlinux
	Package Format = "package" // a Debian kernel package
	Raw     Format = "raw"
	QCOW2   Format = "qcow2"
	VMDK    Format = "vmdk"
	VHDX    Format = "vhdx"
)

// Disk reports whether the image is a whole system.
func (f Format) Disk() bool { return f != Linux && f != Package }

// headSize covers the setup code of a bzImage, which holds its version.
const headSize = 64 << 10

// Identify tells an image's format by its content.
func Identify(path string) (Format, error) {
	head, err := readHead(path, headSize)
	if err != nil {
		return "", err
	}
	if format := formatOf(head); format != "" {
		return format, nil
	}
	for _, c := range compressions {
		if bytes.HasPrefix(head, []byte(c.magic)) {
			return "", fault.Inputf("%s is compressed; unpack it first, with '%s -d'", path, c.program)
		}
	}
	return "", fault.Inputf("%s is no x86 Linux kernel, Debian kernel package or disk image; "+
		"name a bzImage, a .deb, or a raw or qcow2 disk", path)
}

func readHead(path string, n int64) ([]byte, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, fault.As(fault.Input, err)
	} else if !info.Mode().IsRegular() {
		return nil, fault.Inputf("%s is not a plain file; name a kernel, a kernel package or a disk image", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, fault.As(fault.Input, err)
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, n))
}

const (
	bootSignature = "\x55\xaa"
	setupMagicAt  = 0x202 // Documentation/arch/x86/boot.rst
	versionAt     = 0x20e
)

func has(data []byte, at int, magic string) bool {
	return at <= len(data) && bytes.HasPrefix(data[at:], []byte(magic))
}

func formatOf(head []byte) Format {
	switch {
	case has(head, 0, arMagic+"debian-binary"):
		return Package
	case has(head, setupMagicAt, "HdrS"), has(head, 0, elfMagic) && has(head, 16, "\x02\x00\x3e\x00"): // an executable for x86-64
		return Linux
	case has(head, 0, "QFI\xfb"):
		return QCOW2
	case has(head, 0, "KDMV"):
		return VMDK
	case has(head, 0, "vhdxfile"):
		return VHDX
	case has(head, 510, bootSignature), has(head, 1080, "\x53\xef"): // the latter is a bare ext4
		return Raw
	}
	return ""
}

// Kernel is a kernel's image and its modules.
type Kernel struct {
	Image   string // path on the controller
	Release string // as uname -r prints it

	modules map[string]module // by name
	cache   Cache
}

// Open returns the kernel of an image whose format is Linux or Package.
func (c Cache) Open(ctx context.Context, path string) (*Kernel, error) {
	format, err := Identify(path)
	if err != nil {
		return nil, err
	}
	image := path
	if format == Package {
		if image, err = c.unpack(ctx, path); err != nil {
			return nil, err
		}
	}
	k := &Kernel{Image: image, cache: c}
	if k.Release, err = release(image); err != nil {
		return nil, err
	}
	if k.Release == "" {
		return nil, fault.Inputf("%s names no Linux version, so it is no kernel or is damaged; build or fetch it again", path)
	}
	k.modules, err = findModules(image, k.Release)
	return k, err
}

const releaseName = `([0-9][0-9A-Za-z._+~-]{0,63}) `

func release(image string) (string, error) {
	head, err := readHead(image, headSize)
	if err != nil || !has(head, 0, elfMagic) {
		return setupRelease(head), err
	}
	// The banner is in the read-only data, ahead of any debugging sections.
	if head, err = readHead(image, 128<<20); err != nil {
		return "", err
	}
	if m := regexp.MustCompile(`Linux version ` + releaseName + `\(`).FindSubmatch(head); m != nil {
		return string(m[1]), nil
	}
	return "", nil
}

func setupRelease(head []byte) string {
	if !has(head, setupMagicAt, "HdrS") || len(head) < versionAt+2 {
		return ""
	}
	at := min(len(head), 0x200+int(binary.LittleEndian.Uint16(head[versionAt:])))
	if m := regexp.MustCompile(`^` + releaseName).FindSubmatch(head[at:]); m != nil {
		return string(m[1])
	}
	return ""
}
