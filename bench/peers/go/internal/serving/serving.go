// Package serving holds what the two servers share.
package serving

import (
	"encoding/json"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

// AnyLoopbackPort is the default address.
const AnyLoopbackPort = "127.0.0.1:0"

// A server's live heap is so small that the collector would run every few hundred requests. The
// ballast, which is never touched, spaces it out. A higher GOGC would also multiply a large heap.
const ballastBytes = 32 << 20

// Run calls start, and returns on SIGTERM. With no count of threads, it uses every CPU it may.
func Run(threads int, start func()) {
	runtime.GOMAXPROCS(threads)
	ballast := make([]byte, ballastBytes)
	termination := make(chan os.Signal, 1)
	signal.Notify(termination, syscall.SIGTERM)
	start()
	<-termination
	runtime.KeepAlive(ballast)
}

// Start logs the address after the label, and serves it in the background. Go sets TCP_NODELAY.
func Start(label, address string, serve func(net.Listener) error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	log.Println(label, listener.Addr())
	go func() { log.Fatal(serve(listener)) }()
}

// Post makes a server with one route.
func Post(path string, handler http.HandlerFunc) *http.Server {
	routes := http.NewServeMux()
	routes.Handle("POST "+path, handler)
	return &http.Server{Handler: routes}
}

// WriteJSON sends the value as the response.
func WriteJSON(writer http.ResponseWriter, status int, value any) {
	writer.Header().Set("Content-Type", "application/json")
	writer.WriteHeader(status)
	// It fails only if the client has gone.
	_ = json.NewEncoder(writer).Encode(value)
}
