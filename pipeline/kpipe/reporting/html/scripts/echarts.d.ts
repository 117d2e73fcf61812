// The little of Apache ECharts that the page uses.
interface EChartsInstance {
  clear(): void;
  resize(): void;
  setOption(option: object): void;
  convertFromPixel(axis: { xAxisIndex: number }, pixel: number): number;
  convertToPixel(grid: { gridIndex: number }, value: number[]): [number, number];
}

interface EChartsRectangle {
  x: number;
  y: number;
  width: number;
  height: number;
}

declare const echarts: {
  init(place: HTMLElement): EChartsInstance;
  getInstanceByDom(place: HTMLElement): EChartsInstance | undefined;
  graphic: { clipRectByRect(shape: EChartsRectangle, bounds: EChartsRectangle): EChartsRectangle | undefined };
};
