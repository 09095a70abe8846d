package serving

import (
	"bytes"
	"errors"
	"net/http"
	"sync"
)

// As in axum.
const maxBodyBytes = 2 << 20

var bodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// WithBody lends the request's body to use, or else answers that it could not be read.
func WithBody(writer http.ResponseWriter, request *http.Request, use func(body []byte)) {
	body := bodies.Get().(*bytes.Buffer)
	defer bodies.Put(body)
	body.Reset()
	_, err := body.ReadFrom(http.MaxBytesReader(writer, request.Body, maxBodyBytes))
	if err == nil {
		use(body.Bytes())
	} else if errors.As(err, new(*http.MaxBytesError)) {
		http.Error(writer, err.Error(), http.StatusRequestEntityTooLarge)
	} else {
		http.Error(writer, err.Error(), http.StatusBadRequest)
	}
}
