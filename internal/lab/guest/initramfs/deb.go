package initramfs

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"twice/internal/base/fault"
)

const (
	arMagic = "!<arch>\n"
	// maxUnpacked bounds a package's kernel and modules.
	maxUnpacked = 8 << 30
)

var errDamaged = errors.New("it is damaged or cut short")

// unpack returns the kernel image of a Debian package, with its modules beside it.
func (c Cache) unpack(ctx context.Context, deb string) (string, error) {
	f, err := os.Open(deb)
	if err != nil {
		return "", fault.As(fault.Input, err)
	}
	defer f.Close()
	sum := sha256.New()
	size, err := io.Copy(sum, f)
	if err != nil {
		return "", err
	}
	dir, err := c.entry("packages", sum.Sum(nil), func(dir string) error {
		data, err := dataMember(io.NewSectionReader(f, 0, size))
		if err != nil {
			return err
		}
		return decompress(ctx, data, func(plain io.Reader) error { return extract(tar.NewReader(plain), dir) })
	})
	_, ours := errors.AsType[*fs.PathError](err)
	switch {
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case ours:
		return "", fmt.Errorf("unpacking %s: %w; make room, or name another folder in TWICE_CACHE", deb, err)
	case errors.Is(err, errors.ErrUnsupported):
		return "", fmt.Errorf("unpacking %s: %w", deb, err)
	case err != nil:
		return "", fault.Inputf("%s: %w; fetch or build the package again", deb, err)
	}
	var images []string
	for _, pattern := range []string{"boot/vmlinuz-*", "lib/modules/*/vmlinuz"} {
		if images, _ = fs.Glob(os.DirFS(dir), pattern); len(images) == 1 {
			return filepath.Join(dir, images[0]), nil
		}
	}
	return "", fault.Inputf("%s does not hold one kernel; "+
		"name a package such as linux-image-6.1.0-18-amd64, not one that only depends on it", deb)
}

// dataMember finds a package's files in its ar archive; see deb(5).
func dataMember(deb *io.SectionReader) (io.Reader, error) {
	var header [60]byte
	for at := int64(len(arMagic)); ; {
		if _, err := deb.ReadAt(header[:], at); err != nil {
			return nil, errDamaged
		}
		at += int64(len(header))
		size, err := strconv.ParseInt(strings.TrimSpace(string(header[48:58])), 10, 64)
		if err != nil || size < 0 || at+size > deb.Size() {
			return nil, errDamaged
		}
		if has(header[:], 0, "data.tar") {
			return io.NewSectionReader(deb, at, size), nil
		}
		at += size + size%2
	}
}

// extract takes the kernel and its modules. It makes no links, so nothing can
// lead out of dir.
func extract(files *tar.Reader, dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for room := int64(maxUnpacked); ; {
		h, err := files.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		name := strings.TrimPrefix(path.Clean("/" + h.Name)[1:], "usr/")
		wanted := strings.HasPrefix(name, "boot/vmlinuz-") || strings.HasPrefix(name, "lib/modules/")
		if h.Typeflag != tar.TypeReg || !wanted {
			continue
		}
		room -= h.Size
		if room < 0 {
			return fmt.Errorf("it unpacks to more than %d GB", maxUnpacked>>30)
		}
		if err := writeFile(filepath.Join(dir, name), files); err != nil {
			return err
		}
	}
}

func writeFile(name string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	f, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}
