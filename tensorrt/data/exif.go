package data

import (
	"bytes"

	"github.com/bep/imagemeta"
)

// orientationOf returns a file's EXIF orientation, from 1 to 8. As in viewers, EXIF data that is missing or damaged means upright.
func orientationOf(file []byte, format imagemeta.ImageFormat) int {
	const upright, last = 1, 8
	orientation := upright
	_, _ = imagemeta.Decode(imagemeta.Options{
		R:               bytes.NewReader(file),
		ImageFormat:     format,
		Sources:         imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Namespace == "IFD0" && tag.Tag == "Orientation" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			switch value := tag.Value.(type) {
			case uint16:
				orientation = int(value)
			case uint32:
				orientation = int(value)
			}
			return imagemeta.ErrStopWalking
		},
	})
	if orientation < upright || orientation > last {
		return upright
	}
	return orientation
}
