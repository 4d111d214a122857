package pytorch

import (
	"embed"
	"io/fs"
	"os"
	"path/filepath"
)

//go:embed python/gotpu/*.py python/gotpu/py.typed
var pythonFiles embed.FS

// metadata makes the package an installed one, whose entry point `import torch` calls. pyproject.toml has the same.
var metadata = map[string]string{
	"METADATA":         "Metadata-Version: 2.1\nName: gotpu\nVersion: 0\n",
	"entry_points.txt": "[torch.backends]\ngotpu = gotpu:_autoload\n\n[torch_dynamo_backends]\ntpu = gotpu._compile:backend\n",
}

// writePackage puts the Python package in a folder, which is then fit for PYTHONPATH.
func writePackage(folder string) error {
	files, err := fs.Sub(pythonFiles, "python")
	if err != nil {
		return err
	}
	if err := os.CopyFS(folder, files); err != nil {
		return err
	}
	info := filepath.Join(folder, "gotpu-0.dist-info")
	if err := os.Mkdir(info, 0o700); err != nil {
		return err
	}
	for name, text := range metadata {
		if err := os.WriteFile(filepath.Join(info, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}
